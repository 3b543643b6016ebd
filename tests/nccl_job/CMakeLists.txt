set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)

add_executable(fabscope-test-nccl-job
  communicator.cpp job.cpp library.cpp log.cpp main.cpp operation.cpp options.cpp scenarios.cpp)
set_source_files_properties(library.cpp PROPERTIES
  COMPILE_DEFINITIONS BUILT_WITH_NCCL="${NCCL_LIBRARY}")
target_include_directories(fabscope-test-nccl-job SYSTEM PRIVATE "${NCCL_INCLUDE_DIR}")
target_link_libraries(fabscope-test-nccl-job
  PRIVATE CUDA::cudart_static MPI::MPI_CXX ${CMAKE_DL_LIBS})
