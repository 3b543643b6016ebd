target_sources(fabscope_analysis PRIVATE
  counter_names.cpp line_up.cpp output.cpp telemetry.cpp)
