add_test_program(fabscope-acceptance-tests accept_test.cpp inputs_test.cpp survey_test.cpp)
target_link_libraries(fabscope-acceptance-tests PRIVATE fabscope_system_fixture fabscope_links)
discover_tests(fabscope-acceptance-tests)
