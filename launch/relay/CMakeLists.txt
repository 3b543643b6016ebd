target_sources(fabscope_commands PRIVATE rank_workers.cpp)

# Apart, so that `fabscope` itself starts without MPI.
add_executable(fabscope-relay relay_main.cpp)
target_link_libraries(fabscope-relay PRIVATE fabscope_emulator)
add_dependencies(fabscope fabscope-relay)
install(TARGETS fabscope-relay RUNTIME DESTINATION bin)
