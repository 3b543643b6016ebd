add_test_program(fabscope-rails-tests cluster_test.cpp rails_test.cpp site_plugin_test.cpp)
join_sources(fabscope-rails-tests)
target_link_libraries(fabscope-rails-tests PRIVATE fabscope_system_fixture)
gtest_discover_tests(fabscope-rails-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  TEST_FILTER "-*.TwoHostsOfEight*" PROPERTIES TIMEOUT 300)
if(TARGET cuda_double_launch)
  add_test(NAME rails.nccl_on_two_hosts_of_eight
    COMMAND fabscope-rails-tests --gtest_filter=*.TwoHostsOfEight*)
  set_tests_properties(rails.nccl_on_two_hosts_of_eight PROPERTIES LABELS long PROCESSORS 2)
endif()
