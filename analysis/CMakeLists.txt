find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(ZLIB REQUIRED)

add_library(fabscope_analysis STATIC
  analyze.cpp
  plan.cpp
  jobs/job_sums.cpp
  jobs/moe_sums.cpp
  jobs/results_json.cpp
  jobs/results_text.cpp
  jobs/serving_sums.cpp
  jobs/training_sums.cpp
  metrics/caveats.cpp
  metrics/network.cpp
  metrics/operation_bytes.cpp
  metrics/pipeline.cpp
  metrics/port_health.cpp
  metrics/requirements.cpp
  metrics/row_sums.cpp
  metrics/sections.cpp
  metrics/setup.cpp
  metrics/survey.cpp
  metrics/timed_ends.cpp
  metrics/traced_rows.cpp
  metrics/traffic_sums.cpp
  metrics/transfer_times.cpp
  output/fabric_tables.cpp
  output/format.cpp
  output/json.cpp
  output/run_tables.cpp
  output/table.cpp
  output/text.cpp
  output/traced_tables.cpp
  output/verdict.cpp
  output/whole_file.cpp
  reading/one_run.cpp
  reading/reading.cpp
  reading/remote.cpp
  reading/workers.cpp
  replay/rank_script.cpp
  replay/recorded_run.cpp
  trace/alignment.cpp
  trace/chunk_reader.cpp
  trace/counter_series.cpp
  trace/device_clock.cpp
  trace/hdf5_file.cpp
  trace/kernel_times.cpp
  trace/rank_trace.cpp
  trace/run_folder.cpp
  trace/seal.cpp
  trace/spool_folder.cpp
  trace/spool_reader.cpp
  trace/trace_writer.cpp)
target_link_libraries(fabscope_analysis PUBLIC fabscope_workloads HDF5::HDF5 PRIVATE ZLIB::ZLIB)

add_subdirectory(compare)
add_subdirectory(diagnosis)
add_subdirectory(export)
add_subdirectory(fabric)
add_subdirectory(html)
add_subdirectory(logs)
add_subdirectory(switches)
add_subdirectory(what_if)
