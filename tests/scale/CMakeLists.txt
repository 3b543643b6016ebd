add_library(fabscope_generator STATIC generator.cpp)
target_link_libraries(fabscope_generator PUBLIC fabscope_synthetic)

add_executable(fabscope-scale main.cpp)
target_link_libraries(fabscope-scale PRIVATE fabscope_generator fabscope_plugin)

add_test_program(fabscope-scale-tests scale_test.cpp)
target_link_libraries(fabscope-scale-tests
  PRIVATE fabscope_generator fabscope_plugin fabscope_system_fixture)
gtest_discover_tests(fabscope-scale-tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
