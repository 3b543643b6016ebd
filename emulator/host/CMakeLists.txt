# Apart, because the CUDA test double uses them too.
add_library(fabscope_host_kernels STATIC patterns.cpp reduce.cpp tokens.cpp)
set_target_properties(fabscope_host_kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)

target_sources(fabscope_emulator PRIVATE
  communication.cpp handles.cpp host_rank.cpp host_space.cpp link.cpp memory.cpp net.cpp reach.cpp
  schedule.cpp shared_link.cpp)
