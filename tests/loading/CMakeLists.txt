add_test_program(fabscope-loading-tests loading_test.cpp)
target_link_libraries(fabscope-loading-tests PRIVATE fabscope_system_fixture)
# A site's net plugin and its profiler, each with no other table.
foreach(family NetPlugin Profiler)
  set(exports "${CMAKE_CURRENT_BINARY_DIR}/${family}.map")
  file(CONFIGURE OUTPUT "${exports}" CONTENT "{ global: nccl${family}_v*; local: *; };")
  add_library(site_${family} MODULE ../traced/other_plugin.cpp)
  set_target_properties(site_${family} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  target_link_options(site_${family} PRIVATE "LINKER:-Bsymbolic,--version-script=${exports}")
  target_link_libraries(site_${family} PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(fabscope-loading-tests site_${family})
endforeach()
file(CONFIGURE OUTPUT old_profiler.c CONTENT "int ncclProfiler_v3;\n")
add_library(old_profiler MODULE "${CMAKE_CURRENT_BINARY_DIR}/old_profiler.c")
set_target_properties(old_profiler PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
add_dependencies(fabscope-loading-tests old_profiler)
target_compile_definitions(fabscope-loading-tests PRIVATE
  FABSCOPE_OLD_PROFILER="$<TARGET_FILE:old_profiler>"
  FABSCOPE_SITE_NET="$<TARGET_FILE:site_NetPlugin>"
  FABSCOPE_SITE_PROFILER="$<TARGET_FILE:site_Profiler>")
gtest_discover_tests(fabscope-loading-tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)

add_test(NAME loading.portable_plugin_runs_on_glibc_2_28
  COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check-portable" "${PROJECT_BINARY_DIR}")
set_tests_properties(loading.portable_plugin_runs_on_glibc_2_28 PROPERTIES
  LABELS long SKIP_RETURN_CODE 77 TIMEOUT 1800)
