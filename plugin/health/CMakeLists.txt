# The plugin and `fabscope doctor` both link it, so it depends on neither.
add_library(fabscope_health STATIC counters.cpp fabric_ports.cpp gids.cpp name_filter.cpp
  net_devices.cpp netlink.cpp pci_tree.cpp rdma_ports.cpp vocabulary.cpp)
set_target_properties(fabscope_health PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(fabscope_health PRIVATE fmt::fmt-header-only)
