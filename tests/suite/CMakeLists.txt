add_test_program(fabscope-suite-tests figures_test.cpp suite_test.cpp workloads_test.cpp)
target_link_libraries(fabscope-suite-tests PRIVATE fabscope_system_fixture fabscope_commands)
discover_tests(fabscope-suite-tests)
