find_package(benchmark QUIET)  # `launch/setup bench` installs it.
if(NOT benchmark_FOUND)
  return()
endif()

add_executable(fabscope-bench
  collectives.cpp inspector.cpp lab.cpp main.cpp nccl_net.cpp recorder.cpp reductions.cpp stream.cpp
  verbs_cost.cpp ../cuda_double/symbols.cpp)
target_link_libraries(fabscope-bench PRIVATE fabscope_test_support fabscope_emulator fabscope_plugin
  benchmark::benchmark)
add_executable(fabscope-bench-transfers
  nccl_net.cpp transfers_main.cpp ../cuda_double/symbols.cpp ../support/dgx_tree.cpp)
target_include_directories(fabscope-bench-transfers SYSTEM PRIVATE "${VERBS_INCLUDE_DIR}")
target_link_libraries(fabscope-bench-transfers PRIVATE fmt::fmt ${CMAKE_DL_LIBS})
foreach(program fabscope-bench fabscope-bench-transfers)
  target_compile_definitions(${program} PRIVATE FABSCOPE_VERBS_DOUBLE="$<TARGET_FILE:verbs_double>")
  if(FABSCOPE_HAS_CUDA AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
    target_compile_definitions(${program} PRIVATE FABSCOPE_NCCL_LIBRARY="${NCCL_LIBRARY}")
  endif()
endforeach()
add_executable(fabscope-bench-mpi mpi_peer.cpp)
target_link_libraries(fabscope-bench-mpi PRIVATE fabscope_emulator)
add_dependencies(fabscope-bench fabscope-bench-mpi fabscope-bench-transfers verbs_double)

if(TARGET cuda_double_launch)
  target_link_libraries(fabscope-bench PRIVATE cuda_double_launch)
  add_library(inspector_driver SHARED inspector_driver.cpp)
  set_target_properties(inspector_driver PROPERTIES
    OUTPUT_NAME cuda LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  target_compile_definitions(fabscope-bench PRIVATE FABSCOPE_HAS_CUDA_DOUBLE
    FABSCOPE_INSPECTOR_DRIVER="${CMAKE_CURRENT_BINARY_DIR}")
  add_dependencies(fabscope-bench cuda_double fabscope-test-nccl-job inspector_driver)
endif()
