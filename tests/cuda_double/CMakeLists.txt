add_library(cuda_double SHARED
  gpu_direct.cpp
  install.cpp
  lazy_loading.cpp
  machine.cpp
  memory.cpp
  nvml.cpp
  own_kernels.cpp
  runtime.cpp
  streams.cpp
  symbols.cpp
  work_queue.cpp
  kernel/kernel.cpp
  kernel/messages.cpp
  kernel/pipe.cpp
  kernel/ring.cpp
  kernel/tree.cpp
  kernel/work.cpp)
set_target_properties(cuda_double PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_definitions(cuda_double PRIVATE FABSCOPE_NCCL_LIBRARY="${NCCL_LIBRARY}")
target_include_directories(cuda_double SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cuda_double
  PRIVATE fabscope_host_kernels fmt::fmt-header-only Threads::Threads ${CMAKE_DL_LIBS})

add_library(cuda_double_driver SHARED driver.cpp)
set_target_properties(cuda_double_driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/driver")

add_executable(nccl-version nccl_version.cpp)
set_target_properties(nccl-version PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(nccl-version PRIVATE ${CMAKE_DL_LIBS})

add_library(cuda_double_launch STATIC launch.cpp)
target_compile_definitions(cuda_double_launch PRIVATE
  FABSCOPE_CUDA_DOUBLE="$<TARGET_FILE:cuda_double>"
  FABSCOPE_NCCL_LIBRARY="${NCCL_LIBRARY}"
  FABSCOPE_NCCL_VERSION_PROGRAM="$<TARGET_FILE:nccl-version>")
target_link_libraries(cuda_double_launch PRIVATE fabscope_launch)
add_dependencies(cuda_double_launch cuda_double nccl-version fabscope-test-nccl-job)

add_subdirectory(../nccl_job "${PROJECT_BINARY_DIR}/tests/nccl_job")
