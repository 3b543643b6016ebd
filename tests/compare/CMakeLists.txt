add_test_program(fabscope-compare-tests compare_test.cpp logs_test.cpp switches_test.cpp)
target_link_libraries(fabscope-compare-tests PRIVATE fabscope_system_fixture fabscope_reports)
gtest_discover_tests(fabscope-compare-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  PROPERTIES TIMEOUT 300)
