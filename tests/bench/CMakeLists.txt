add_executable(fabscope-bench
  collectives.cpp lab.cpp main.cpp nccl_net.cpp recorder.cpp reductions.cpp stream.cpp
  verbs_cost.cpp ../cuda_double/symbols.cpp)
target_link_libraries(fabscope-bench PRIVATE fabscope_test_support fabscope_emulator fabscope_plugin)
target_compile_definitions(fabscope-bench PRIVATE FABSCOPE_VERBS_DOUBLE="$<TARGET_FILE:verbs_double>")
if(FABSCOPE_HAS_CUDA AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_definitions(fabscope-bench PRIVATE FABSCOPE_NCCL_LIBRARY="${NCCL_LIBRARY}")
endif()
add_executable(fabscope-bench-mpi mpi_peer.cpp)
target_link_libraries(fabscope-bench-mpi PRIVATE fabscope_emulator)
add_dependencies(fabscope-bench fabscope-bench-mpi verbs_double)
