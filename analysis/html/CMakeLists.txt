add_library(fabscope_html STATIC
  charts_json.cpp
  counter_charts.cpp
  document.cpp
  equipment.cpp
  heat_maps.cpp
  html_report.cpp
  page.cpp
  quantity.cpp
  repeatability.cpp
  result_charts.cpp
  run_sections.cpp
  scale.cpp
  subjects.cpp
  suite_charts.cpp
  suite_file.cpp
  suite_sections.cpp
  svg.cpp
  time_distribution.cpp
  timeline_chart.cpp
  trace_charts.cpp
  verdict.cpp
  workload_results.cpp)
target_link_libraries(fabscope_html PUBLIC fabscope_analysis)
target_compile_options(fabscope_html PRIVATE -O1)  # The analysis takes far longer.
