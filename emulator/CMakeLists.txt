set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_library(HWLOC_LIBRARY hwloc REQUIRED)

# Apart, because the launcher reads faults too, and has no MPI.
add_library(fabscope_faults STATIC fault.cpp)
target_link_libraries(fabscope_faults PUBLIC fabscope_workloads)

find_sources(sources simulated)
add_library(fabscope_simulator STATIC ${sources})
target_link_libraries(fabscope_simulator PUBLIC fabscope_analysis fabscope_faults)

add_library(fabscope_emulator STATIC
  backend.cpp
  clock_alignment.cpp
  clock_keeper.cpp
  clock_links.cpp
  emulated_rank.cpp
  lab_settings.cpp
  loaded_plugin.cpp
  placement.cpp
  plugin_choice.cpp
  rank_faults.cpp
  session.cpp
  stolen_time.cpp
  stop_signals.cpp
  sweep_results.cpp
  watchdog.cpp
  world.cpp
  nccl_tests/command_line.cpp
  nccl_tests/table.cpp
  # It reads NCCL's variables as the plugin does.
  "$<FILTER:$<TARGET_OBJECTS:fabscope_plugin>,INCLUDE,/(environment|error)\\.cpp\\.o$>")
add_subdirectory(host)
target_link_libraries(fabscope_emulator
  PUBLIC fabscope_analysis fabscope_faults fabscope_health fabscope_host_kernels MPI::MPI_CXX ${CMAKE_DL_LIBS}
  PRIVATE "${HWLOC_LIBRARY}")
add_dependencies(fabscope_emulator nccl-net-fabscope)

if(FABSCOPE_HAS_CUDA)
  # Apart, so that the rest is compiled alike with CUDA and without.
  add_library(fabscope_nccl OBJECT
    nccl/communicator.cpp
    nccl/event_clock.cpp
    nccl/gpu_choice.cpp
    nccl/gpu_space.cpp
    nccl/kernels.cu
    nccl/library.cpp
    nccl/nccl_rank.cpp)
  target_include_directories(fabscope_nccl SYSTEM PRIVATE "${NCCL_INCLUDE_DIR}")
  target_link_libraries(fabscope_nccl PRIVATE fabscope_workloads CUDA::cudart_static)
  set_source_files_properties(nccl/library.cpp PROPERTIES
    COMPILE_DEFINITIONS FABSCOPE_NCCL_LIBRARY="${NCCL_LIBRARY}")
  target_sources(fabscope_emulator PRIVATE $<TARGET_OBJECTS:fabscope_nccl>)
  # The static runtime looks for the driver only when it is first called.
  target_link_libraries(fabscope_emulator INTERFACE $<LINK_ONLY:CUDA::cudart_static>)
else()
  target_sources(fabscope_emulator PRIVATE nccl/no_cuda.cpp)
endif()

add_executable(fabscope-emulator arguments.cpp main.cpp)
target_link_libraries(fabscope-emulator PRIVATE fabscope_emulator)
install(TARGETS fabscope-emulator RUNTIME DESTINATION bin)

# By these names it stands in for nccl-tests. In bin they would hide the real programs.
set(stand_ins "${PROJECT_BINARY_DIR}/libexec/fabscope")
file(MAKE_DIRECTORY "${stand_ins}")
foreach(name all_reduce all_gather reduce_scatter alltoall broadcast sendrecv)
  file(CREATE_LINK ../../bin/fabscope-emulator "${stand_ins}/${name}_perf" SYMBOLIC)
endforeach()
if(NOT SKBUILD)  # A wheel has no links.
  install(DIRECTORY "${stand_ins}" DESTINATION libexec)
endif()
