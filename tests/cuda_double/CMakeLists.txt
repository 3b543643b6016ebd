add_library(cuda_double SHARED
  install.cpp nccl_kernel.cpp nvml.cpp own_kernels.cpp runtime.cpp streams.cpp symbols.cpp)
set_target_properties(cuda_double PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_compile_definitions(cuda_double PRIVATE FABSCOPE_NCCL_LIBRARY="${NCCL_LIBRARY}")
target_include_directories(cuda_double SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(cuda_double PRIVATE fabscope_host_kernels Threads::Threads ${CMAKE_DL_LIBS})
