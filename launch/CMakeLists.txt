add_library(fabscope_launch STATIC child.cpp lab.cpp mpirun.cpp)
target_link_libraries(fabscope_launch PUBLIC fabscope_workloads)
set_source_files_properties(mpirun.cpp PROPERTIES
  COMPILE_DEFINITIONS FABSCOPE_MPIRUN="${MPIEXEC_EXECUTABLE}")

add_executable(fabscope main.cpp report_commands.cpp run_command.cpp)
target_link_libraries(fabscope PRIVATE fabscope_launch fabscope_analysis)
add_dependencies(fabscope fabscope-emulator)

install(TARGETS fabscope RUNTIME DESTINATION bin)
install(DIRECTORY examples DESTINATION share/fabscope)
