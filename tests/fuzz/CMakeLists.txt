file(GLOB clang_runtimes /usr/lib/llvm-*/lib/clang/*/lib/linux)
find_library(FUZZER_LIBRARY clang_rt.fuzzer_no_main-${CMAKE_SYSTEM_PROCESSOR} PATHS ${clang_runtimes})
if(NOT FUZZER_LIBRARY)
  add_test(NAME fuzz.parsers COMMAND sh -c "echo 'libFuzzer is missing: launch/setup tests'; exit 77")
  set_tests_properties(fuzz.parsers PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_library(fabscope_fuzzer OBJECT main.cpp targets.cpp)
target_compile_definitions(fabscope_fuzzer PRIVATE FABSCOPE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(fabscope_fuzzer PRIVATE -O0)
set_source_files_properties(targets.cpp PROPERTIES COMPILE_OPTIONS -fsanitize-coverage=trace-pc)
target_link_options(fabscope_fuzzer PUBLIC LINKER:--wrap=__sanitizer_cov_trace_pc)
target_link_libraries(fabscope_fuzzer PUBLIC fabscope_launch fabscope_emulator "${FUZZER_LIBRARY}")

add_executable(fabscope-fuzz)
target_link_libraries(fabscope-fuzz PRIVATE fabscope_fuzzer)
foreach(target_and_runs quantities=2000 handshake=500 spool=50 logs=2000 requests=2000 matrix=2000
    pytorch=2000 model=2000 switches=2000 job=500 topology=2000 hosts=2000 archive=500)
  string(REPLACE "=" ";-runs=" arguments ${target_and_runs})
  list(GET arguments 0 target)
  add_test(NAME fuzz.${target} COMMAND fabscope-fuzz ${arguments} -seed=1 -verbosity=0)
endforeach()

# The parsers under AddressSanitizer and UBSan, reporting what they reach. The linker takes these
# before the ordinary libraries, which supply the rest.
set(parsers
  analysis/importers/logs/identify.cpp analysis/importers/logs/json_log.cpp analysis/importers/logs/log.cpp
  analysis/importers/logs/table_lines.cpp analysis/importers/logs/text_log.cpp analysis/importers/switches/counter_names.cpp
  analysis/importers/switches/telemetry.cpp analysis/trace/spool_reader.cpp analysis/trace/trace_writer.cpp
  workloads/planning/topology_file.cpp emulator/fault.cpp emulator/nccl_tests/command_line.cpp
  launch/process/archive.cpp launch/process/hosts.cpp workloads/collectives/matrix.cpp
  workloads/collectives/sweep.cpp workloads/input/csv.cpp workloads/input/decimal.cpp workloads/job/job_file.cpp
  workloads/model/config.cpp workloads/model/model.cpp workloads/model/blocks.cpp
  workloads/model/families.cpp workloads/model/read_model.cpp
  workloads/replay/pytorch_trace.cpp workloads/replay/timeline.cpp
  workloads/serving/request_trace.cpp workloads/input/text_file.cpp workloads/input/timestamps.cpp
  workloads/core/units.cpp)
set(handshake plugin/error.cpp plugin/transport/rendezvous.cpp plugin/transport/socket.cpp)
list(TRANSFORM parsers PREPEND "${PROJECT_SOURCE_DIR}/")
list(TRANSFORM handshake PREPEND "${PROJECT_SOURCE_DIR}/")
target_link_libraries(fabscope-fuzz PRIVATE fabscope_plugin)

add_executable(fabscope-fuzz-sanitized EXCLUDE_FROM_ALL ${parsers} ${handshake})
set(sanitizers -fsanitize=address,undefined,float-cast-overflow)
target_compile_options(fabscope-fuzz-sanitized PRIVATE
  ${sanitizers} -fsanitize-coverage=trace-pc -O0 -g1)
target_compile_definitions(fabscope-fuzz-sanitized PRIVATE _GLIBCXX_ASSERTIONS)
target_link_options(fabscope-fuzz-sanitized PRIVATE ${sanitizers} LINKER:--allow-multiple-definition)
target_link_libraries(fabscope-fuzz-sanitized PRIVATE fabscope_fuzzer)
set_target_properties(fabscope-fuzz-sanitized PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
