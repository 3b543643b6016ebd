add_test_program(fabscope-report-tests large_run_test.cpp ../diagnosis/synthetic_run.cpp)
target_link_libraries(fabscope-report-tests PRIVATE fabscope_reports)
gtest_discover_tests(fabscope-report-tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)

foreach(subject page.InBrowser page.Command exports package notebooks flight_recorder)
  add_test(NAME report.${subject} COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run" test_${subject})
  set_tests_properties(report.${subject} PROPERTIES TIMEOUT 600
    ENVIRONMENT "FABSCOPE_PROGRAM=$<TARGET_FILE:fabscope>"
    SKIP_REGULAR_EXPRESSION "Ran 0 tests.*OK \\(skipped")
endforeach()
