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
