add_test_program(fabscope-suite-tests figures_test.cpp suite_test.cpp workloads_test.cpp)
target_link_libraries(fabscope-suite-tests PRIVATE fabscope_system_fixture fabscope_commands)
gtest_discover_tests(fabscope-suite-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  PROPERTIES TIMEOUT 300)
