add_library(fabscope_test_support STATIC support/net_driver.cpp support/process.cpp)
target_compile_definitions(fabscope_test_support PRIVATE
  FABSCOPE_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
  FABSCOPE_PLUGIN_PATH="$<TARGET_FILE:nccl-net-fabscope>")
target_link_libraries(fabscope_test_support PUBLIC fabscope_launch ${CMAKE_DL_LIBS})
add_dependencies(fabscope_test_support fabscope)

add_executable(fabscope-bench
  bench/collectives.cpp bench/lab.cpp bench/main.cpp bench/recorder.cpp bench/stream.cpp)
target_link_libraries(fabscope-bench PRIVATE fabscope_test_support fabscope_emulator fabscope_plugin)
add_executable(fabscope-bench-mpi bench/mpi_peer.cpp)
target_link_libraries(fabscope-bench-mpi PRIVATE fabscope_emulator)
add_subdirectory(cuda_double)
