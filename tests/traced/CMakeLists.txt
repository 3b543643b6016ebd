add_library(other_plugin SHARED other_plugin.cpp)
set_target_properties(other_plugin PROPERTIES
  OUTPUT_NAME nccl-net-other LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_link_options(other_plugin PRIVATE "LINKER:-Bsymbolic")
target_link_libraries(other_plugin PRIVATE ${CMAKE_DL_LIBS})

target_sources(fabscope-system-tests PRIVATE command_test.cpp events_test.cpp wrap_test.cpp)
target_compile_definitions(fabscope-system-tests PRIVATE
  FABSCOPE_OTHER_PLUGIN="$<TARGET_FILE:other_plugin>")
add_dependencies(fabscope-system-tests other_plugin)
add_test_program(fabscope-watch-tests attempts_test.cpp hangs_test.cpp watch_test.cpp)
join_sources(fabscope-watch-tests)
target_link_libraries(fabscope-watch-tests PRIVATE fabscope_system_fixture fabscope_reports)
discover_tests(fabscope-watch-tests)

if(TARGET cuda_double_launch)
  target_sources(fabscope-system-tests PRIVATE nccl_test.cpp)
  target_link_libraries(fabscope_system_fixture PUBLIC cuda_double_launch)
  target_compile_definitions(fabscope_system_fixture PUBLIC FABSCOPE_HAS_CUDA_DOUBLE)
  include(from_pypi.cmake)
endif()
