find_path(VERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)

# What sealing shares with the recorder.
set(summary calls.cpp slowdowns.cpp summary.cpp windows.cpp)
list(TRANSFORM summary PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/record/")
add_library(fabscope_summary STATIC ${summary})
set_target_properties(fabscope_summary PROPERTIES POSITION_INDEPENDENT_CODE ON)

# An object library, so that the benchmarks and unit tests can reach inside.
find_sources(sources os profiler record transport wrap)
list(REMOVE_ITEM sources ${summary})
add_library(fabscope_plugin OBJECT ${sources} attribution.cpp c_api.cpp comm.cpp environment.cpp
  error.cpp host_program.cpp net_calls.cpp process.cpp settings.cpp)
set_target_properties(fabscope_plugin PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(fabscope_plugin PRIVATE -fno-semantic-interposition)
target_include_directories(fabscope_plugin SYSTEM PUBLIC "${VERBS_INCLUDE_DIR}")
target_link_libraries(fabscope_plugin
  PRIVATE fmt::fmt-header-only
  PUBLIC fabscope_health fabscope_summary Threads::Threads ${CMAKE_DL_LIBS})

# It lives in other people's processes: it brings its own C++ runtime, shows only its ABIs, and
# stays loaded because its drain thread outlives NCCL's dlclose.
add_library(nccl-net-fabscope SHARED exports.cpp)
target_link_libraries(nccl-net-fabscope PRIVATE fabscope_plugin fmt::fmt-header-only)
target_link_options(nccl-net-fabscope PRIVATE -static-libstdc++ -static-libgcc
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" "LINKER:-z,nodelete"
  "LINKER:-z,defs")
set_target_properties(nccl-net-fabscope PROPERTIES
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

install(TARGETS nccl-net-fabscope LIBRARY DESTINATION lib)
install(FILES include/fabscope.h DESTINATION include)
