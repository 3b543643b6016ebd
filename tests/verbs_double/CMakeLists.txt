add_library(verbs_double SHARED devices.cpp queues.cpp)
# Under the real one's name, so that once it is loaded NCCL finds it too.
set_target_properties(verbs_double PROPERTIES OUTPUT_NAME ibverbs
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_include_directories(verbs_double SYSTEM PUBLIC "${VERBS_INCLUDE_DIR}")
target_link_options(verbs_double PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/versions.map")
target_compile_definitions(verbs_double INTERFACE
  FABSCOPE_VERBS_DOUBLE="$<TARGET_FILE:verbs_double>")

add_test_program(fabscope-verbs-tests choice_test.cpp verbs_test.cpp ../support/dgx_tree.cpp)
target_link_libraries(fabscope-verbs-tests PRIVATE fabscope_plugin verbs_double)
gtest_discover_tests(fabscope-verbs-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

# The same double for each process of a job on several hosts.
get_target_property(sources verbs_double SOURCES)
add_library(verbs_double_hosts MODULE ${sources} other_hosts.cpp)
target_include_directories(verbs_double_hosts SYSTEM PRIVATE "${VERBS_INCLUDE_DIR}")
target_link_options(verbs_double_hosts PRIVATE "LINKER:--wrap=clock_gettime" "LINKER:-Bsymbolic"
  "LINKER:-z,nodelete" "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/versions.map")
add_library(drifting_clock MODULE drifting_clock.cpp)
set_target_properties(verbs_double_hosts drifting_clock PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_test_program(fabscope-two-hosts-tests two_hosts_test.cpp)
target_link_libraries(fabscope-two-hosts-tests
  PRIVATE fabscope_plugin verbs_double fabscope_system_fixture)
target_compile_definitions(fabscope-two-hosts-tests PRIVATE
  FABSCOPE_VERBS_DOUBLE_HOSTS="$<TARGET_FILE:verbs_double_hosts>"
  FABSCOPE_DRIFTING_CLOCK="$<TARGET_FILE:drifting_clock>")
add_dependencies(fabscope-two-hosts-tests verbs_double_hosts drifting_clock)
gtest_discover_tests(fabscope-two-hosts-tests DISCOVERY_MODE PRE_TEST PROPERTIES TIMEOUT 120)
