add_library(crash_witness SHARED witness.cpp)
target_compile_definitions(crash_witness PRIVATE
  FABSCOPE_PLUGIN_PATH="$<TARGET_FILE:nccl-net-fabscope>")
target_link_libraries(crash_witness PRIVATE ${CMAKE_DL_LIBS})

add_test_program(fabscope-crash-tests crash_test.cpp)
target_link_libraries(fabscope-crash-tests PRIVATE fabscope_system_fixture)
target_compile_definitions(fabscope-crash-tests PRIVATE
  FABSCOPE_WITNESS="$<TARGET_FILE:crash_witness>")
add_dependencies(fabscope-crash-tests crash_witness)
gtest_discover_tests(fabscope-crash-tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)
