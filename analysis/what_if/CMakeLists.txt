target_sources(fabscope_analysis PRIVATE
  demand.cpp
  json.cpp
  link_loads.cpp
  multicast.cpp
  phase_model.cpp
  replication.cpp
  text.cpp
  topology.cpp
  topology_file.cpp
  what_if.cpp)
find_package(tomlplusplus 3 REQUIRED)
target_link_libraries(fabscope_analysis PRIVATE tomlplusplus::tomlplusplus)
