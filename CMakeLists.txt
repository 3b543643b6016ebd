cmake_minimum_required(VERSION 3.22)
# C is for FindHDF5 and FindMPI, which test with it.
project(fabscope VERSION 0.5.0 LANGUAGES C CXX)

set(FABSCOPE_CUDA AUTO CACHE STRING "Build the NCCL backend: AUTO, ON or OFF")
option(FABSCOPE_PLUGIN_ONLY "Build the plugin alone, which needs no MPI or HDF5" OFF)
option(FABSCOPE_TESTS "Build the tests and benchmarks" OFF)
option(FABSCOPE_WERROR "Treat warnings as errors" OFF)
option(FABSCOPE_UNITY "Compile several files at a time, which is faster from scratch" ON)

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

# Compiles a target's sources several at a time, so that they share headers and templates. Those
# given after it stay apart, since a name that is private to them is in another too.
function(join_sources target)
  if(NOT FABSCOPE_UNITY OR NOT TARGET ${target})
    return()
  endif()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 16)
  # GCC takes the included sources for headers.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
  foreach(source IN LISTS ARGN)
    set_source_files_properties("${PROJECT_SOURCE_DIR}/${source}" TARGET_DIRECTORY ${target}
      PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endforeach()
endfunction()

# The same, a folder at a time, so that only the names within one must differ.
function(join_folders target)
  join_sources(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(home ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY "${home}")
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set_source_files_properties("${source}" TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${name})
  endforeach()
endfunction()

# The sources in these folders and below, but for the programs' own.
function(find_sources variable)
  list(TRANSFORM ARGN APPEND "/*.cpp" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  list(FILTER sources EXCLUDE REGEX "main\\.cpp$")
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

find_package(Threads REQUIRED)
find_package(fmt 8 REQUIRED)

# The plugin carries its own {fmt}, of which distributions have no static library. As headers alone
# it would be compiled again for each file. What must be instantiated differs between releases.
if(fmt_VERSION VERSION_GREATER_EQUAL 9.1 AND fmt_VERSION VERSION_LESS 10)
  add_library(fabscope_fmt STATIC plugin/fmt_instances.cpp)
  set_target_properties(fabscope_fmt PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(fabscope_fmt SYSTEM PRIVATE
    "$<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>")
  set_target_properties(fmt::fmt-header-only PROPERTIES
    INTERFACE_COMPILE_DEFINITIONS "" INTERFACE_LINK_LIBRARIES fabscope_fmt)
endif()

add_subdirectory(plugin/health)
add_subdirectory(plugin)
set_property(SOURCE plugin/c_api.cpp DIRECTORY plugin APPEND PROPERTY
  COMPILE_DEFINITIONS FABSCOPE_LINKED=)
if(FABSCOPE_PLUGIN_ONLY)
  precompile(fabscope_plugin ${standard_headers})
  return()
endif()
add_subdirectory(workloads)
add_subdirectory(analysis)
include(emulator/nccl/find_cuda.cmake)
add_subdirectory(emulator)
add_subdirectory(launch)
include(launch/package.cmake)
foreach(library plugin workloads analysis emulator launch commands reports)
  precompile(fabscope_${library} ${standard_headers})
endforeach()
foreach(program fabscope fabscope-emulator)
  target_compile_options(${program} PRIVATE -O1)  # Their own files only read the command line.
endforeach()
if(FABSCOPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
foreach(target fabscope_commands fabscope_health fabscope_probe fabscope_simulator
    fabscope_test_support)
  join_sources(${target})
endforeach()
foreach(subject cluster compare doctor fabric gpu job suite)
  join_sources(fabscope-${subject}-tests)
endforeach()
foreach(library workloads analysis reports emulator launch)
  join_folders(fabscope_${library})
endforeach()
# Other programs link the first three by themselves.
join_folders(fabscope_plugin plugin/environment.cpp plugin/error.cpp plugin/settings.cpp
  plugin/profiler/profiler.cpp)
join_sources(fabscope-bench tests/bench/collectives.cpp tests/bench/verbs_cost.cpp)
join_sources(cuda_double tests/cuda_double/kernel/kernel.cpp)
join_sources(fabscope-test-nccl-job tests/nccl_job/main.cpp)
join_sources(fabscope-unit-tests tests/unit/measuring_test.cpp)
join_sources(fabscope-system-tests tests/system/measuring_test.cpp)
