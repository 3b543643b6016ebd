find_path(VERBS_INCLUDE_DIR infiniband/verbs.h REQUIRED)

# An object library, so that the benchmarks and unit tests can reach inside.
add_library(fabscope_plugin OBJECT
  attribution.cpp
  c_api.cpp
  clock_link.cpp
  comm.cpp
  environment.cpp
  error.cpp
  host_program.cpp
  net_calls.cpp
  process.cpp
  process_gauges.cpp
  sampler.cpp
  settings.cpp
  transfer_clock.cpp
  profiler/forwarding.cpp
  profiler/kernel_times.cpp
  profiler/native_steps.cpp
  profiler/profiler.cpp
  profiler/tasks.cpp
  record/journal.cpp
  record/mapping.cpp
  record/recorder.cpp
  record/roll.cpp
  record/spool_writer.cpp
  transport/choice.cpp
  transport/interfaces.cpp
  transport/offers.cpp
  transport/rendezvous.cpp
  transport/socket.cpp
  transport/sysfs_ports.cpp
  transport/tcp/socket_stamps.cpp
  transport/tcp/tcp_receiver.cpp
  transport/tcp/tcp_sender.cpp
  transport/tcp/tcp_transport.cpp
  transport/verbs/adapter.cpp
  transport/verbs/completion_queue.cpp
  transport/verbs/lanes.cpp
  transport/verbs/library.cpp
  transport/verbs/loopback_clock.cpp
  transport/verbs/port.cpp
  transport/verbs/port_description.cpp
  transport/verbs/regions.cpp
  transport/verbs/verbs_receiver.cpp
  transport/verbs/verbs_sender.cpp
  transport/verbs/verbs_transport.cpp
  transport/verbs/watch.cpp
  wrap/other_plugins.cpp
  wrap/wrapped_connection.cpp
  wrap/wrapper.cpp)
set_target_properties(fabscope_plugin PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(fabscope_plugin PRIVATE -fno-semantic-interposition)
target_include_directories(fabscope_plugin SYSTEM PUBLIC "${VERBS_INCLUDE_DIR}")
target_link_libraries(fabscope_plugin
  PRIVATE fmt::fmt-header-only
  PUBLIC fabscope_health Threads::Threads ${CMAKE_DL_LIBS})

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
