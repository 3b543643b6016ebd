// fabscope-emulator: one MPI rank of a job.
#include <fmt/format.h>

#include <cstdlib>

#include "analysis/hosts/answers.h"
#include "analysis/importers/replay/recorded_run.h"
#include "emulator/arguments.h"
#include "emulator/nccl_tests/table.h"
#include "emulator/session.h"
#include "workloads/core/split.h"

namespace fabscope {
namespace {

namespace fs = std::filesystem;

/// Beyond the job's timeout, for ranks that are starting or sealing.
constexpr Seconds start_allowance{60};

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

int run_rank(World& world, const Job& job, RankArguments& arguments) {
  std::optional<nccl_tests::Table> table;
  world.together([&] {
    if (!arguments.prints_table) return;
    table.emplace(world, arguments.workload, arguments.options, arguments.average);
  });
  fs::path& out = arguments.launch.out;
  if (!arguments.keeps_traces) out = temporary_folder(world);
  const bool speaks = world.rank() == 0 && !arguments.launch.is_launched;
  seal_when_stopped(out, speaks);
  int status = run_session(world, job, arguments.launch);

  if (table || arguments.prints_pair_summary) {
    const SweepResults results{world, out};
    if (table && !table->finish(results) && status == 0) status = 3;
    if (!table && world.rank() == 0) print_answer("pair", results.pair_summary());
  }
  if (!arguments.keeps_traces && status != 1) {
    if (std::error_code ignored; world.local_index() == 0) fs::remove_all(out, ignored);
  } else if (speaks) {
    fmt::print(stderr, "fabscope: done. For the results: fabscope analyze {}\n", out.string());
  }
  return status;
}

int run(int argc, char** argv) {
  if (const auto sealed = seal_if_stopped({argv, argv + argc})) return *sealed;
  RankArguments arguments;
  std::exception_ptr bad_usage;  // Kept until MPI is up, so that one rank reports it.
  try {
    if (!arguments.parse(nccl_tests::CommandLine{{argv, argv + argc}})) return 0;
  } catch (const InputError&) {
    bad_usage = std::current_exception();
  }

  // Streams that share a hardware queue wait for each other, and a pipeline's receives wait long.
  // Megatron's users have this at 1. A CUDA-aware MPI starts CUDA, which reads it only once.
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);
  World::reads_answers = arguments.launch.is_launched;
  World world;
  const int status = world.run([&] {
    const Options& options = arguments.options;
    std::optional<Job> job;
    world.together([&] {
      if (bad_usage) std::rethrow_exception(bad_usage);
      require_same_world(world, arguments.ranks);
      const LabSettings& lab = arguments.launch.lab;
      job.emplace(arguments.workload, options,
                  lab ? lab.cluster(world.size()) : Cluster{world.hosts()}, read_recorded_run);
    });
    if (arguments.prints_table) nccl_tests::require_gpus_for_threshold(*job);
    if (job->timeout) world.set_timeout(*job->timeout + start_allowance);
    if (!options.has("split")) require_same_split(world);
    return run_rank(world, *job, arguments);
  });
  // Only if it is empty.
  if (std::error_code full; !arguments.keeps_traces) fs::remove(arguments.launch.out, full);
  return status;
}

}  // namespace
}  // namespace fabscope

int main(int argc, char** argv) try {
  return fabscope::run(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "fabscope: %s\n", error.what());
  return 1;
}
