find_package(GTest REQUIRED)
include(GoogleTest)

add_library(fabscope_test_support STATIC
  support/net_driver.cpp support/process.cpp support/rank_tour.cpp support/raw_trace.cpp)
target_compile_definitions(fabscope_test_support PUBLIC
  FABSCOPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  FABSCOPE_BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
  FABSCOPE_PLUGIN_PATH="$<TARGET_FILE:nccl-net-fabscope>")
target_link_libraries(fabscope_test_support PUBLIC fabscope_launch fabscope_analysis ${CMAKE_DL_LIBS})
add_dependencies(fabscope_test_support fabscope)
target_compile_options(fabscope_test_support PRIVATE -O1)

add_library(fabscope_test_settings INTERFACE)
target_link_libraries(fabscope_test_settings
  INTERFACE fabscope_test_support GTest::gmock GTest::gtest_main)
target_compile_options(fabscope_test_settings INTERFACE -O0)  # They spend their time in the product.

# It exists for its precompiled header, which all test programs share.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
add_library(fabscope_test_headers OBJECT "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
target_link_libraries(fabscope_test_headers PRIVATE fabscope_test_settings)
precompile(fabscope_test_headers
  ${standard_headers} <fstream> <random> <gmock/gmock.h> <nlohmann/json.hpp>)

function(add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE fabscope_test_settings)
  precompile(${name} REUSE_FROM fabscope_test_headers)
endfunction()

# Those whose names begin with `Long` are slow or judge live timings, and run only with `tests/run --long`.
function(discover_tests program)
  set(how DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT)
  gtest_discover_tests(${program} TEST_FILTER -*.Long* ${how} 300)
  gtest_discover_tests(${program} TEST_FILTER *.Long* ${how} 1500 LABELS long)
endfunction()

add_test_program(fabscope-unit-tests
  unit/analysis_test.cpp
  unit/job_test.cpp
  unit/kernels_test.cpp
  unit/measuring_test.cpp
  unit/model_test.cpp
  unit/planner_test.cpp
  unit/recorder_test.cpp
  unit/schedule_test.cpp
  unit/settings_test.cpp
  unit/units_test.cpp)
target_link_libraries(fabscope-unit-tests PRIVATE fabscope_emulator fabscope_plugin)
gtest_discover_tests(fabscope-unit-tests DISCOVERY_MODE PRE_TEST)

add_test_program(fabscope-conformance-tests conformance/net_test.cpp)
foreach(sockets 1 4)
  add_test(NAME conformance.tcp_${sockets}_sockets COMMAND fabscope-conformance-tests)
  set_tests_properties(conformance.tcp_${sockets}_sockets PROPERTIES
    ENVIRONMENT "FABSCOPE_TRANSPORT=tcp;FABSCOPE_TCP_SOCKETS=${sockets}")
endforeach()

add_test_program(fabscope-concurrency-tests
  conformance/concurrency_test.cpp conformance/profiler_driver.cpp)
add_test(NAME concurrency.tcp COMMAND fabscope-concurrency-tests)
set_tests_properties(concurrency.tcp PROPERTIES ENVIRONMENT "FABSCOPE_TRANSPORT=tcp")

set(wrapped "${CMAKE_CURRENT_BINARY_DIR}/libnccl-net-copy.so")
add_custom_command(OUTPUT "${wrapped}" DEPENDS nccl-net-fabscope
  COMMAND "${CMAKE_COMMAND}" -E copy "$<TARGET_FILE:nccl-net-fabscope>" "${wrapped}")
target_sources(fabscope-concurrency-tests PRIVATE "${wrapped}")
add_test(NAME concurrency.wrap COMMAND fabscope-concurrency-tests --gtest_filter=*Transport*)
set_tests_properties(concurrency.wrap PROPERTIES
  ENVIRONMENT "FABSCOPE_TRANSPORT=wrap;FABSCOPE_WRAP=${wrapped};NCCL_IB_DISABLE=1")

add_subdirectory(marks)
add_subdirectory(verbs_double)

add_executable(fabscope-rank-tour system/rank_tour_main.cpp)
target_link_libraries(fabscope-rank-tour PRIVATE fabscope_test_support fabscope_emulator)
target_compile_options(fabscope-rank-tour PRIVATE -O0)
add_library(fabscope_system_fixture STATIC system/fixture.cpp)
target_link_libraries(fabscope_system_fixture PUBLIC fabscope_test_settings)
precompile(fabscope_system_fixture REUSE_FROM fabscope_test_headers)
add_test_program(fabscope-system-tests
  system/launch_test.cpp system/measuring_test.cpp system/plugin_test.cpp
  system/verbs_test.cpp system/workloads_test.cpp)
target_link_libraries(fabscope-system-tests PRIVATE fabscope_system_fixture)
add_dependencies(fabscope-system-tests fabscope-rank-tour)
gtest_discover_tests(fabscope-system-tests DISCOVERY_MODE PRE_TEST TEST_FILTER "-Verbs.*"
  NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)

if(FABSCOPE_HAS_CUDA AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_subdirectory(cuda_double)
  add_dependencies(fabscope-system-tests cuda_double)
endif()

foreach(folder acceptance cluster compare crash diagnosis doctor fabric fuzz jobs planning report
    scale suite traced rails windows)
  add_subdirectory(${folder})
endforeach()

if(FABSCOPE_HAS_CUDA)
  if(NOT TARGET fabscope-test-nccl-job)
    add_subdirectory(nccl_job)
  endif()
  add_subdirectory(gpu)
endif()

add_test(NAME softroce.conformance_and_jobs
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/in-guest" "${PROJECT_BINARY_DIR}")
set_tests_properties(softroce.conformance_and_jobs PROPERTIES SKIP_RETURN_CODE 77 PROCESSORS 2)

add_test(NAME install.runs_outside_the_build
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/installed" "${PROJECT_BINARY_DIR}")

add_subdirectory(bench EXCLUDE_FROM_ALL)  # tests/bench/run builds it.
add_subdirectory(loading)

include(conformance/sanitized.cmake)

add_test(NAME docs.reference_is_current COMMAND sh -c
  "'$<TARGET_FILE:fabscope-manual>' | diff '${PROJECT_SOURCE_DIR}/docs/reference.md' -")
