target_sources(fabscope_analysis PRIVATE
  batches.cpp compare.cpp interval.cpp output.cpp settings.cpp side.cpp)
