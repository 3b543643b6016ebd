cmake_minimum_required(VERSION 3.22)
# C is for FindHDF5 and FindMPI, which test with it.
project(fabscope VERSION 0.2.0 LANGUAGES C CXX)

set(FABSCOPE_CUDA AUTO CACHE STRING "Build the NCCL backend: AUTO, ON or OFF")
option(FABSCOPE_TESTS "Build the tests and benchmarks" OFF)
option(FABSCOPE_WERROR "Treat warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The programs find the plugin in ../lib, both here and where they are installed.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

include_directories("${PROJECT_SOURCE_DIR}")
add_compile_definitions(FABSCOPE_VERSION="${PROJECT_VERSION}")
set(warnings -Wall -Wextra -Wno-missing-field-initializers $<$<BOOL:${FABSCOPE_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 sees overlap in every "text" + std::string. A pragma would have to go in each file.
  # With a precompiled header it also sees overflow inside std::string's own copies.
  string(APPEND CMAKE_CXX_FLAGS_RELEASE
    " -Wno-restrict -Wno-stringop-overflow -Wno-stringop-overread -Wno-array-bounds")
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")

# Takes headers, or REUSE_FROM and a target. A compiler cache does better without.
function(precompile target)
  if(CMAKE_CXX_COMPILER_LAUNCHER)
    return()
  elseif(ARGV1 STREQUAL "REUSE_FROM")
    target_precompile_headers(${target} ${ARGN})
    target_compile_options(${target} PRIVATE -Wno-error=invalid-pch)  # MPI's flags may differ.
  else()
    target_precompile_headers(${target} PRIVATE ${ARGN})
  endif()
endfunction()
set(standard_headers <algorithm> <atomic> <chrono> <condition_variable> <filesystem> <functional>
  <map> <memory> <mutex> <set> <span> <thread> <vector> <fmt/format.h>)

find_package(Threads REQUIRED)
find_package(fmt 8 REQUIRED)

add_subdirectory(plugin/health)
add_subdirectory(plugin)
set_property(SOURCE plugin/c_api.cpp DIRECTORY plugin APPEND PROPERTY
  COMPILE_DEFINITIONS FABSCOPE_LINKED=)
add_subdirectory(workloads)
add_subdirectory(analysis)
include(emulator/nccl/find_cuda.cmake)
add_subdirectory(emulator)
add_subdirectory(launch)
foreach(library fabscope_plugin fabscope_workloads fabscope_analysis fabscope_doctor)
  precompile(${library} ${standard_headers})
endforeach()
if(FABSCOPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tests/doctor)
endif()
