find_package(LibArchive REQUIRED)

find_sources(sources lab process)
add_library(fabscope_launch STATIC ${sources})
target_link_libraries(fabscope_launch PUBLIC fabscope_analysis fabscope_faults fabscope_health
  PRIVATE LibArchive::LibArchive)
set_source_files_properties(process/mpirun.cpp PROPERTIES
  COMPILE_DEFINITIONS FABSCOPE_MPIRUN="${MPIEXEC_EXECUTABLE}")

find_sources(sources probe)
add_library(fabscope_probe STATIC ${sources}
  # It reads NCCL's settings as the plugin does.
  "$<FILTER:$<TARGET_OBJECTS:fabscope_plugin>,INCLUDE,/(settings|environment|error)\\.cpp\\.o$>")
target_link_libraries(fabscope_probe PUBLIC fabscope_reports)

find_sources(sources commands)
add_library(fabscope_commands STATIC ${sources})
target_link_libraries(fabscope_commands PUBLIC fabscope_launch fabscope_probe fabscope_reports
  fabscope_simulator)

foreach(library launch probe commands)
  target_compile_options(fabscope_${library} PRIVATE -O1)  # They spend their time waiting.
endforeach()

# Apart, so that `fabscope` itself starts without MPI.
add_executable(fabscope-probe probe/probe_main.cpp)
target_link_libraries(fabscope-probe PRIVATE fabscope_probe fabscope_emulator)
add_executable(fabscope-relay process/relay_main.cpp)
target_link_libraries(fabscope-relay PRIVATE fabscope_emulator)

find_sources(sources links)
add_library(fabscope_links STATIC ${sources})
target_compile_options(fabscope_links PRIVATE -O1)
target_link_libraries(fabscope_links PUBLIC fabscope_launch fabscope_reports)
target_include_directories(fabscope_links SYSTEM PRIVATE "${VERBS_INCLUDE_DIR}")
add_executable(fabscope-links links/links_main.cpp)
target_compile_options(fabscope-links PRIVATE -O1)
target_link_libraries(fabscope-links PRIVATE fabscope_plugin fabscope_links fabscope_emulator)

add_executable(fabscope main.cpp)
target_link_libraries(fabscope PRIVATE fabscope_commands)
add_dependencies(fabscope fabscope-emulator fabscope-links fabscope-probe fabscope-relay)

add_executable(fabscope-manual manual_main.cpp)
target_link_libraries(fabscope-manual PRIVATE fabscope_commands)
target_compile_options(fabscope-manual PRIVATE -O0)
add_custom_command(TARGET fabscope-manual POST_BUILD
  COMMAND fabscope-manual "${PROJECT_BINARY_DIR}/share/man/man1")
add_dependencies(fabscope fabscope-manual)
install(DIRECTORY "${PROJECT_BINARY_DIR}/share/man" DESTINATION share)

install(TARGETS fabscope fabscope-links fabscope-probe fabscope-relay RUNTIME DESTINATION bin)

# The program finds the suites and their models in ../share, both here and where it is installed.
install(DIRECTORY examples suites DESTINATION share/fabscope)
file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/share/fabscope")
foreach(folder examples suites)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${folder}"
    "${PROJECT_BINARY_DIR}/share/fabscope/${folder}" SYMBOLIC)
endforeach()
