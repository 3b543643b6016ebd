target_sources(fabscope_analysis PRIVATE
  identify.cpp json_log.cpp log.cpp output.cpp table_lines.cpp text_log.cpp)
