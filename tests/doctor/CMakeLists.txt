add_test_program(fabscope-doctor-tests
  command_test.cpp counters_test.cpp findings_test.cpp ports_test.cpp test_host.cpp
  ../support/dgx_tree.cpp)
target_link_libraries(fabscope-doctor-tests PRIVATE fabscope_probe)
gtest_discover_tests(fabscope-doctor-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  PROPERTIES TIMEOUT 300)
