add_test_program(fabscope-planning-tests
  dcqcn_test.cpp lossless_test.cpp prediction_test.cpp simulate_test.cpp)
join_sources(fabscope-planning-tests)
target_link_libraries(fabscope-planning-tests PRIVATE fabscope_system_fixture fabscope_simulator)
discover_tests(fabscope-planning-tests)
