add_test_program(fabscope-rails-tests cluster_test.cpp rails_test.cpp site_plugin_test.cpp)
join_sources(fabscope-rails-tests)
target_link_libraries(fabscope-rails-tests PRIVATE fabscope_system_fixture)
discover_tests(fabscope-rails-tests)
