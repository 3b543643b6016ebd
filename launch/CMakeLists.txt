find_package(ZLIB REQUIRED)

add_library(fabscope_launch STATIC
  child.cpp
  errands.cpp
  gather/gather.cpp
  gather/parcel.cpp
  hosts.cpp
  lab/breaker.cpp
  lab/experiment.cpp
  lab/lab.cpp
  lab/leaf_spine.cpp
  lab/namespaces.cpp
  lab/paths.cpp
  lab/telemetry.cpp
  lab/watcher.cpp
  mpirun.cpp)
target_link_libraries(fabscope_launch PUBLIC fabscope_analysis fabscope_faults fabscope_health
  PRIVATE ZLIB::ZLIB)
target_compile_options(fabscope_launch PRIVATE -O1)  # It spends its time waiting.
set_source_files_properties(mpirun.cpp PROPERTIES
  COMPILE_DEFINITIONS FABSCOPE_MPIRUN="${MPIEXEC_EXECUTABLE}")

add_library(fabscope_doctor STATIC
  doctor/check_differences.cpp
  doctor/check_host.cpp
  doctor/check_lossless.cpp
  doctor/check_pci.cpp
  doctor/check_port.cpp
  doctor/diagnosis.cpp
  doctor/gather.cpp
  doctor/gather_pci.cpp
  doctor/gather_ports.cpp
  doctor/json.cpp
  doctor/kernel.cpp
  doctor/request.cpp
  doctor/text.cpp
  # It reads NCCL's settings as the plugin does.
  "$<FILTER:$<TARGET_OBJECTS:fabscope_plugin>,INCLUDE,/(settings|environment|error)\\.cpp\\.o$>")
target_link_libraries(fabscope_doctor PUBLIC fabscope_health fabscope_analysis)
target_compile_options(fabscope_doctor PRIVATE -O1)  # It spends its time waiting.

# Apart, so that `fabscope` itself starts without MPI.
add_executable(fabscope-probe doctor/probe_main.cpp)
target_link_libraries(fabscope-probe PRIVATE fabscope_doctor fabscope_emulator)

add_library(fabscope_commands STATIC cluster_commands.cpp commands.cpp html_commands.cpp
  report_commands.cpp run_command.cpp trace_command.cpp doctor/command.cpp)
target_link_libraries(fabscope_commands PUBLIC fabscope_launch fabscope_analysis fabscope_doctor)
target_link_libraries(fabscope_commands PUBLIC fabscope_html fabscope_export)
target_compile_options(fabscope_commands PRIVATE -O1)  # It spends its time waiting.
target_sources(fabscope_commands PRIVATE plugin_loading.cpp)
add_subdirectory(screen)
add_subdirectory(suite)

add_executable(fabscope main.cpp)
target_link_libraries(fabscope PRIVATE fabscope_commands)
add_dependencies(fabscope fabscope-emulator fabscope-probe)

add_subdirectory(relay)

install(TARGETS fabscope fabscope-probe RUNTIME DESTINATION bin)
install(DIRECTORY examples DESTINATION share/fabscope)
