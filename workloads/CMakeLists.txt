find_package(CLI11 2 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(tomlplusplus 3 REQUIRED)
find_package(ZLIB REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)

find_sources(sources "${CMAKE_CURRENT_SOURCE_DIR}")
add_library(fabscope_workloads STATIC ${sources})
target_link_libraries(fabscope_workloads
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json CLI11::CLI11 tomlplusplus::tomlplusplus
  PRIVATE ZLIB::ZLIB "${CSV_LIBRARY}")
