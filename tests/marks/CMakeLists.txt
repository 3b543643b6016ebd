function(add_marking_program name)
  add_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES
    C_STANDARD 99 C_EXTENSIONS OFF EXPORT_COMPILE_COMMANDS OFF
    RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  target_compile_options(${name} PRIVATE -Wall -Wextra -pedantic -Werror)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endfunction()

configure_file(program.c program.cpp COPYONLY)
configure_file(other_file.c other_file.cpp COPYONLY)
add_marking_program(marks-c program.c other_file.c)
add_marking_program(marks-cpp program.cpp other_file.cpp)
foreach(linking as-needed no-as-needed)
  add_marking_program(marks-${linking} program.c other_file.c)
  target_link_options(marks-${linking} PRIVATE "LINKER:--${linking}")
  target_link_libraries(marks-${linking} PRIVATE nccl-net-fabscope)
endforeach()

add_test_program(fabscope-marks-tests marks_test.cpp)
target_compile_definitions(fabscope-marks-tests PRIVATE MARKS_DIR="${CMAKE_CURRENT_BINARY_DIR}")
add_dependencies(fabscope-marks-tests marks-c marks-cpp marks-as-needed marks-no-as-needed)
gtest_discover_tests(fabscope-marks-tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
