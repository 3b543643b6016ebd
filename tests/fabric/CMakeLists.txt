add_test_program(fabscope-fabric-tests lab_test.cpp what_if_test.cpp)
target_link_libraries(fabscope-fabric-tests PRIVATE fabscope_system_fixture)
gtest_discover_tests(fabscope-fabric-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  PROPERTIES TIMEOUT 300)
