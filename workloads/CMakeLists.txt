find_package(CLI11 2 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(tomlplusplus 3 REQUIRED)
find_package(ZLIB REQUIRED)

add_library(fabscope_workloads STATIC
  cluster.cpp
  collective.cpp
  csv.cpp
  datatype.cpp
  operation.cpp
  planner.cpp
  rank.cpp
  text_file.cpp
  timestamps.cpp
  toml_file.cpp
  units.cpp
  builtin/kv_transfer.cpp
  builtin/matrix.cpp
  builtin/measurement.cpp
  builtin/model_options.cpp
  builtin/registry.cpp
  builtin/script.cpp
  builtin/sweep.cpp
  builtin/sweep_steps.cpp
  fabric/collectives.cpp
  fabric/flows.cpp
  fabric/lane.cpp
  fabric/load_search.cpp
  fabric/pairs.cpp
  fabric/trials.cpp
  job/job.cpp
  job/job_file.cpp
  job/memory_limit.cpp
  job/option_specs.cpp
  job/options.cpp
  model/config.cpp
  model/model.cpp
  model/parameters.cpp
  moe/layers.cpp
  moe/load.cpp
  moe/moe.cpp
  moe/routing.cpp
  moe/settings.cpp
  replay/pytorch_trace.cpp
  replay/replay.cpp
  replay/timeline.cpp
  serving/batch.cpp
  serving/decode.cpp
  serving/kv_links.cpp
  serving/prefill.cpp
  serving/request_trace.cpp
  serving/requests.cpp
  serving/router.cpp
  serving/service.cpp
  serving/serving.cpp
  serving/settings.cpp
  training/layout.cpp
  training/step.cpp
  training/training.cpp)
target_link_libraries(fabscope_workloads
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json CLI11::CLI11 tomlplusplus::tomlplusplus
  PRIVATE ZLIB::ZLIB)
