find_package(CLI11 2 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(tomlplusplus 3 REQUIRED)
find_package(ZLIB REQUIRED)

add_library(fabscope_workloads STATIC
  collective.cpp
  csv.cpp
  datatype.cpp
  operation.cpp
  planner.cpp
  rank.cpp
  text_file.cpp
  units.cpp
  builtin/kv_transfer.cpp
  builtin/measurement.cpp
  builtin/registry.cpp
  builtin/sweep.cpp
  builtin/sweep_steps.cpp
  job/job.cpp
  job/job_file.cpp
  job/memory_limit.cpp
  job/options.cpp
  model/config.cpp
  model/model.cpp
  model/parameters.cpp)
target_link_libraries(fabscope_workloads
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json CLI11::CLI11
  PRIVATE tomlplusplus::tomlplusplus ZLIB::ZLIB)
