target_sources(fabscope_commands PRIVATE output.cpp pair_launcher.cpp screen.cpp screening.cpp)
