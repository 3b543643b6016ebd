find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
find_package(Boost 1.71 CONFIG REQUIRED)
find_package(cereal REQUIRED)

# What only `fabscope` itself needs, and what takes next to none of its time.
find_sources(reports compare hosts render/export render/html suite watch)
find_sources(sources "${CMAKE_CURRENT_SOURCE_DIR}")
list(REMOVE_ITEM sources ${reports})

add_library(fabscope_analysis STATIC ${sources})
target_link_libraries(fabscope_analysis PUBLIC fabscope_workloads fabscope_summary HDF5::HDF5 Boost::headers
  PRIVATE cereal::cereal)

add_library(fabscope_reports STATIC ${reports})
target_link_libraries(fabscope_reports PUBLIC fabscope_analysis fabscope_health)
target_compile_options(fabscope_reports PRIVATE -O1)
