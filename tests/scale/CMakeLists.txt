add_library(fabscope_generator STATIC generator.cpp)
target_link_libraries(fabscope_generator PUBLIC fabscope_synthetic)

add_executable(fabscope-scale main.cpp)
target_link_libraries(fabscope-scale PRIVATE fabscope_generator fabscope_plugin)

add_test_program(fabscope-scale-tests scale_test.cpp)
target_link_libraries(fabscope-scale-tests
  PRIVATE fabscope_generator fabscope_plugin fabscope_system_fixture)
gtest_discover_tests(fabscope-scale-tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 300)

# Only among so many flows, with so few samples of each, does polling's jitter stand out by chance.
add_test(NAME scale.a_large_ring_has_just_its_one_finding COMMAND sh -c [[
  folder=$(mktemp -d) && trap 'rm -rf "$folder"' EXIT &&
  "$0" generate "$folder/ring" --ranks=1024 --iterations=50 --pieces=1000 --slow-rank=777 &&
  "$1" analyze "$folder/ring" | grep "^1 finding: rank 777's link"
  ]] $<TARGET_FILE:fabscope-scale> $<TARGET_FILE:fabscope>)
set_tests_properties(scale.a_large_ring_has_just_its_one_finding PROPERTIES LABELS long TIMEOUT 1800)
