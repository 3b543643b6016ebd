target_sources(fabscope_commands PRIVATE screen.cpp)
