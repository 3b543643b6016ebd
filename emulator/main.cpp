// fabscope-emulator: one MPI rank of a job.
#include <fmt/format.h>

#include "analysis/metrics/formulas.h"
#include "analysis/replay/recorded_run.h"
#include "emulator/nccl_tests/table.h"
#include "emulator/pair_summary.h"
#include "emulator/session.h"
#include "emulator/stop_signals.h"
#include "workloads/builtin/registry.h"
#include "workloads/builtin/split.h"
#include "workloads/job/flags.h"

namespace fabscope {
namespace {

namespace fs = std::filesystem;

/// A sweep's ranks all work all the time. In other workloads one may rightly wait for hours.
constexpr Seconds sweep_timeout{600};
/// Beyond the job's timeout, for ranks that are starting or sealing.
constexpr Seconds start_allowance{60};

struct Arguments {
  std::string workload;
  Options options;
  LaunchSettings launch;
  std::optional<int> ranks;
  bool keeps_traces = true;
  bool prints_table = false;
  bool prints_pair_summary = false;
  nccl_tests::Average average{};
};

/// False if it has printed the help or the version.
bool parse(const nccl_tests::CommandLine& line, Arguments& arguments) {
  CLI::App app{"One rank of a fabscope job. Start it under mpirun or srun, or use `fabscope run`.",
               "fabscope-emulator"};
  app.set_version_flag("--version", "fabscope " FABSCOPE_VERSION);
  app.footer(
      "With a program of nccl-tests as the first argument, such as all_reduce_perf, or under that "
      "name,\nit takes that program's flags, prints its table, and needs no --out.");
  std::string out;
  const CLI::Option* out_flag = app.add_option("--out", out, "The folder for the traces")
                                    ->required(line.program.empty())
                                    ->type_name("DIR");
  app.add_option("--np", arguments.ranks, "Fail unless MPI has this many ranks")->type_name("N");
  app.add_flag("--bind", arguments.launch.bind, "Share the host's cores out among unbound ranks");
  app.add_flag("--table", arguments.prints_table, "Print a sweep's results as nccl-tests does");
  // What `fabscope` alone passes.
  app.add_option("--lab-namespaces", arguments.launch.lab_namespaces)->delimiter(',')->group("");
  app.add_option("--lab-ranks", arguments.launch.lab_ranks)->delimiter(',')->group("");
  app.add_option("--lab-burst", arguments.launch.lab_burst_bytes)->group("");
  app.add_option("--lab-fault", arguments.launch.lab_faults)->allow_extra_args(false)->group("");
  app.add_option("--lab-start", arguments.launch.lab_start_pipe)->group("");
  app.add_flag("--launched", arguments.launch.is_launched)->group("");
  app.add_flag("--pair-summary", arguments.prints_pair_summary)->group("");
  app.add_option("WORKLOAD", arguments.workload, "A TOML file, or one of: " + workload_names())
      ->required()
      ->type_name("");
  add_job_flags(app, arguments.options);
  std::vector<const char*> words;
  words.reserve(line.arguments.size());
  for (const std::string& word : line.arguments) words.push_back(word.c_str());
  const bool has_job = parse_flags(app, static_cast<int>(words.size()), words.data());
  arguments.launch.out = out;
  arguments.keeps_traces = out_flag->count() > 0;
  arguments.prints_table |= !line.program.empty();
  arguments.average = line.average;
  if (!line.program.empty()) {
    arguments.launch.gpu = nccl_tests::variables().integer("NCCL_TESTS_DEVICE", 0, 1023);
  }
  return has_job;
}

/// mpirun gives other hosts only the variables that it is told to, and ranks that disagree on their
/// groups would wait for each other.
void require_same_split(const World& world) {
  const std::vector<std::string> settings = world.gather(Split::variable());
  const auto shown = [&](int rank) { return settings[rank].empty() ? "none" : settings[rank]; };
  world.together([&] {
    if (settings[world.rank()] == settings[0]) return;
    throw InputError{fmt::format(
        "this rank's split is {} and rank 0's is {}. Pass the variable on with mpirun's -x.",
        shown(world.rank()), shown(0))};
  });
}

/// One for each host.
fs::path temporary_folder(const World& world) {
  std::string name;
  world.together([&] {
    if (world.local_index() != 0) return;
    name = fs::temp_directory_path() / "fabscope-run-XXXXXX";
    if (::mkdtemp(name.data())) return;
    throw InputError{"cannot create a temporary folder for the traces. Set TMPDIR, or give --out."};
  });
  return world.gather(name)[world.local_ranks().front()];
}

PairSummary summary_of(const SweepResults& results) {
  const auto& [own, averages, medians, wrong] = results.rows.back();
  const Setup& setup = results.setup;
  return {{8e9 * busbw_gbytes_per_s(own.size, own.algo_factor, std::ranges::max(medians))},
          setup.line_rate.value_or(BitRate{0}).bits_per_s,
          setup.backend,
          setup.transport,
          setup.gpu_memory_connections > 0};
}

int run_rank(World& world, const Job& job, Arguments& arguments) {
  std::optional<nccl_tests::Table> table;
  world.together([&] {
    if (!arguments.prints_table) return;
    table.emplace(world, arguments.workload, arguments.options, arguments.average,
                  arguments.launch.gpu.value_or(world.local_index()));
  });
  fs::path& out = arguments.launch.out;
  if (!arguments.keeps_traces) out = temporary_folder(world);
  const bool speaks = world.rank() == 0 && !arguments.launch.is_launched;
  seal_when_stopped(out, speaks);
  int status = run_session(world, job, arguments.launch);

  if (table || arguments.prints_pair_summary) {
    const SweepResults results{world, out};
    if (table && !table->finish(results) && status == 0) status = 3;
    if (!table && world.rank() == 0) fmt::print("{}", summary_of(results).line());
  }
  if (!arguments.keeps_traces && status != 1) {
    if (std::error_code ignored; world.local_index() == 0) fs::remove_all(out, ignored);
  } else if (speaks) {
    fmt::print(stderr, "fabscope: done. For the results: fabscope analyze {}\n", out.string());
  }
  return status;
}

int run(int argc, char** argv) {
  if (const auto status = seal_if_stopped({argv, argv + argc})) return *status;
  Arguments arguments;
  std::exception_ptr bad_usage;  // Kept until MPI is up, so that one rank reports it.
  try {
    if (!parse(nccl_tests::CommandLine{{argv, argv + argc}}, arguments)) return 0;
  } catch (const InputError&) {
    bad_usage = std::current_exception();
  }

  World world;
  try {
    const Options& options = arguments.options;
    std::optional<Job> job;
    world.together([&] {
      if (bad_usage) std::rethrow_exception(bad_usage);
      require_same_world(world, arguments.ranks);
      job.emplace(arguments.workload, options, world.size(), read_recorded_run);
    });
    if (!options.has("timeout") && !nccl_tests::program_of(arguments.workload).empty()) {
      job->timeout = sweep_timeout + options.time("compute").value_or(Seconds{0});
    }
    if (job->timeout) world.set_timeout(*job->timeout + start_allowance);
    if (!options.has("split")) require_same_split(world);
    return run_rank(world, *job, arguments);
  } catch (const World::Stop& stop) {
    if (std::error_code full; !arguments.keeps_traces) fs::remove(arguments.launch.out, full);
    return stop.status;
  } catch (const std::exception& error) {
    // The other ranks may be waiting for this one.
    fmt::print(stderr, "fabscope: rank {}: {}\n", world.rank(), error.what());
    World::abort(1);
  }
}

}  // namespace
}  // namespace fabscope

int main(int argc, char** argv) try {
  return fabscope::run(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "fabscope: %s\n", error.what());
  return 1;
}
