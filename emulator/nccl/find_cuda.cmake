# Sets FABSCOPE_HAS_CUDA, and enables the language, if there are both a CUDA toolkit and NCCL.
set(FABSCOPE_HAS_CUDA OFF)
if(NOT FABSCOPE_CUDA)
  set(missing "FABSCOPE_CUDA is OFF")
else()
  include(CheckLanguage)
  check_language(CUDA)
  find_package(CUDAToolkit 12 QUIET)
  # Failing the system's, the one that pip installs with PyTorch.
  execute_process(COMMAND python3 -c "import nvidia.nccl as n; print(list(n.__path__)[0], end='')"
    OUTPUT_VARIABLE pips_nccl ERROR_QUIET)
  set(nccl_hints ENV NCCL_HOME "${CUDAToolkit_BIN_DIR}/.." PATHS ${pips_nccl})
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_hints} PATH_SUFFIXES include)
  find_library(NCCL_LIBRARY NAMES libnccl.so.2 HINTS ${nccl_hints} PATH_SUFFIXES lib lib64)
  if(NOT CMAKE_CUDA_COMPILER OR NOT CUDAToolkit_FOUND)
    set(missing "no CUDA 12 or later was found; put nvcc on PATH")
  elseif(NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
    set(missing "NCCL was not found; set NCCL_HOME")
  else()
    set(FABSCOPE_HAS_CUDA ON)
  endif()
endif()

if(FABSCOPE_HAS_CUDA)
  # Turing to Hopper, and PTX for what comes after. Ada has FP8 instructions that Ampere lacks.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 89-real 90 CACHE STRING "GPUs to compile for")
  enable_language(CUDA)
  set(CMAKE_CUDA_STANDARD 17)  # CMake before 3.25.2 does not know that nvcc has C++20.
  message(STATUS "fabscope: building the NCCL backend, with CUDA ${CUDAToolkit_VERSION}")
elseif(FABSCOPE_CUDA AND NOT FABSCOPE_CUDA STREQUAL "AUTO")
  message(FATAL_ERROR "fabscope: cannot build the NCCL backend: ${missing}")
else()
  message(STATUS "fabscope: building without CUDA, so with the host backend alone: ${missing}")
endif()
