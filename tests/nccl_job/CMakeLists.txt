set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

add_executable(fabscope-test-nccl-job
  communicator.cpp job.cpp library.cpp log.cpp main.cpp operation.cpp options.cpp scenarios.cpp)
target_compile_options(fabscope-test-nccl-job PRIVATE -O1)
set_source_files_properties(library.cpp PROPERTIES
  COMPILE_DEFINITIONS BUILT_WITH_NCCL="${NCCL_LIBRARY}")
target_include_directories(fabscope-test-nccl-job SYSTEM PRIVATE "${NCCL_INCLUDE_DIR}")
target_link_libraries(fabscope-test-nccl-job
  PRIVATE CUDA::cudart_static MPI::MPI_CXX ${CMAKE_DL_LIBS})

if(NOT TARGET cuda_double_launch)
  return()
endif()
add_test_program(fabscope-nccl-job-tests job_test.cpp)
target_link_libraries(fabscope-nccl-job-tests PRIVATE cuda_double_launch)
add_dependencies(fabscope-nccl-job-tests nccl-net-fabscope)
gtest_discover_tests(fabscope-nccl-job-tests DISCOVERY_MODE PRE_TEST TEST_PREFIX nccl_job.
  NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
