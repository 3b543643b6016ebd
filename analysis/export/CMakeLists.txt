add_library(fabscope_export STATIC csv.cpp perfetto.cpp traces.cpp)
target_link_libraries(fabscope_export PUBLIC fabscope_analysis)
target_compile_options(fabscope_export PRIVATE -O1)
