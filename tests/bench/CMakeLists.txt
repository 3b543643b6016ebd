add_executable(fabscope-bench
  collectives.cpp lab.cpp main.cpp recorder.cpp stream.cpp
  verbs_cost.cpp)
target_link_libraries(fabscope-bench PRIVATE fabscope_test_support fabscope_emulator fabscope_plugin)
target_compile_definitions(fabscope-bench PRIVATE FABSCOPE_VERBS_DOUBLE="$<TARGET_FILE:verbs_double>")
add_executable(fabscope-bench-mpi mpi_peer.cpp)
target_link_libraries(fabscope-bench-mpi PRIVATE fabscope_emulator)
add_dependencies(fabscope-bench fabscope-bench-mpi verbs_double)
