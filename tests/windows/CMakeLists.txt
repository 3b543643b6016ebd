add_library(fabscope_dictated_job STATIC dictated_job.cpp)
target_link_libraries(fabscope_dictated_job PUBLIC fabscope_workloads)

add_executable(fabscope-long-job main.cpp)
target_link_libraries(fabscope-long-job PRIVATE fabscope_dictated_job fabscope_plugin fabscope_analysis)

add_test_program(fabscope-window-tests keep_test.cpp slowdowns_test.cpp stretch_test.cpp)
join_sources(fabscope-window-tests)
target_link_libraries(fabscope-window-tests
  PRIVATE fabscope_dictated_job fabscope_plugin fabscope_system_fixture)
discover_tests(fabscope-window-tests)

add_test(NAME windows.twenty_million_operations
  COMMAND python3 "${CMAKE_CURRENT_SOURCE_DIR}/measure.py" "${PROJECT_BINARY_DIR}")
set_tests_properties(windows.twenty_million_operations PROPERTIES LABELS long TIMEOUT 1800)
