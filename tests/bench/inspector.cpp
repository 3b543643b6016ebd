// The instructions that recording a collective takes, against NCCL's Inspector. Callgrind counts
// them under real NCCL on the CUDA double.
#include <fmt/format.h>

#include <fstream>

#include "tests/bench/bench.h"
#ifdef FABSCOPE_HAS_CUDA_DOUBLE
#include "tests/cuda_double/launch.h"
#endif

namespace fabscope::bench {

#ifdef FABSCOPE_HAS_CUDA_DOUBLE
namespace {

/// In those functions with all that they call, on rank 0.
double instructions_in(const Command& functions, const std::string& inspector, int calls) {
  const ScratchFolder folder;
  const std::string out = folder.path() / "out";
  const Command profiler =
      inspector.empty() ? Command{testing::program("fabscope"),
                                  "trace",
                                  "--record",
                                  "operations",
                                  "--out",
                                  out,
                                  "--"}
                        : Command{"env",
                                  "NCCL_PROFILER_PLUGIN=" + inspector,
                                  "NCCL_INSPECTOR_ENABLE=1",
                                  std::string{"LD_LIBRARY_PATH="} + FABSCOPE_INSPECTOR_DRIVER,
                                  "NCCL_INSPECTOR_DUMP_DIR=" + out,
                                  "NCCL_INSPECTOR_DUMP_THREAD_INTERVAL_MICROSECONDS=500000",
                                  "NCCL_INSPECTOR_DUMP_MIN_SIZE_BYTES=0"};
  Command valgrind{"valgrind", "--tool=callgrind", "--fair-sched=yes",
                   "--callgrind-out-file=" + folder.path().string() + "/%q{OMPI_COMM_WORLD_RANK}"};
  for (const std::string& function : functions) valgrind.push_back("--toggle-collect=" + function);
  output_of(
      testing::join({profiler,
                     cuda_double::mpirun({}),
                     valgrind,
                     {testing::program("fabscope-test-nccl-job"), "--log", folder.path(), "--bytes",
                      "16K", "--iterations", fmt::to_string(calls), "allreduce"}}));
  std::ifstream lines{folder.path() / "0"};
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("totals:") && line != "totals: 0")
      return std::stod(line.substr(line.find(' ')));
  }
  throw std::runtime_error{"the profiler was never called. NCCL_DEBUG=INFO shows why"};
}

double for_a_call(const Command& functions, const std::string& inspector = "") {
  constexpr int few = 20, many = 420;
  return (instructions_in(functions, inspector, many) -
          instructions_in(functions, inspector, few)) /
         (many - few);
}

}  // namespace
#endif

void bench_inspector(int /*rounds*/, [[maybe_unused]] Results& results) {
#ifdef FABSCOPE_HAS_CUDA_DOUBLE
  if (const char* inspector = std::getenv("FABSCOPE_BENCH_INSPECTOR")) {
    Command ours{"*plugin*::start_event<*", "*plugin*::stop_event(*", "*plugin*::record_state(*"};
    Command theirs{"inspectorPluginStartEvent*", "inspectorPluginStopEvent*",
                   "inspectorPluginRecordEventState*"};
    const auto compare = [&](const std::string& where) {
      const double own = for_a_call(ours), peers = for_a_call(theirs, inspector);
      results.add("instructions for an AllReduce, " + where, {own}, 0);
      results.add("the Inspector's, " + where, {peers}, 0);
      results.add("ours over the Inspector's, " + where, {own / peers}, 2, std::nullopt, 1);
    };
    compare("on NCCL's threads");
    ours.insert(ours.end(), {"*Recorder::drain(bool)", "*Retention::summarize(*"});
    theirs.emplace_back("inspectorDumpThread::dumpMain*");
    compare("on all threads");
    return;
  }
#endif
  fmt::print(stderr,
             "inspector: skipped. It takes the CUDA double, and FABSCOPE_BENCH_INSPECTOR with the "
             "path of NCCL's Inspector.\n");
}

}  // namespace fabscope::bench
