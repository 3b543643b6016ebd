add_test_program(fabscope-job-tests
  cases_test.cpp frameworks_test.cpp kernels_test.cpp moe_test.cpp replay_test.cpp runs_test.cpp
  serving_test.cpp support.cpp training_test.cpp)
target_link_libraries(fabscope-job-tests PRIVATE fabscope_system_fixture fabscope_host_kernels)
discover_tests(fabscope-job-tests)
