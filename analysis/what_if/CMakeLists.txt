target_sources(fabscope_analysis PRIVATE output.cpp)
