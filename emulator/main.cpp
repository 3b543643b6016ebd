// fabscope-emulator: one MPI rank of a job.
#include <fmt/format.h>

#include "analysis/replay/recorded_run.h"
#include "emulator/session.h"
#include "workloads/builtin/registry.h"
#include "workloads/job/flags.h"

namespace fabscope {
namespace {

struct Arguments {
  std::string workload;
  Options options;
  LaunchSettings launch;
  std::optional<int> ranks;
  bool quiet = false;
};

/// False if it has printed the help or the version.
bool parse(int argc, char** argv, Arguments& arguments) {
  CLI::App app{"One rank of a fabscope job. Start it under mpirun or srun, or use `fabscope run`.",
               "fabscope-emulator"};
  app.set_version_flag("--version", "fabscope " FABSCOPE_VERSION);
  std::string out;
  app.add_option("--out", out, "The folder for the traces")->required()->type_name("DIR");
  app.add_option("--np", arguments.ranks, "Fail unless MPI has this many ranks")->type_name("N");
  app.add_flag("--bind", arguments.launch.bind, "Share the host's cores out among unbound ranks");
  // What `fabscope run` alone passes.
  app.add_option("--lab-namespaces", arguments.launch.lab_namespaces)->delimiter(',')->group("");
  app.add_option("--lab-burst", arguments.launch.lab_burst_bytes)->group("");
  app.add_option("--lab-fault", arguments.launch.lab_faults)->allow_extra_args(false)->group("");
  app.add_option("--lab-start", arguments.launch.lab_start_pipe)->group("");
  app.add_flag("--launched", arguments.quiet)->group("");
  app.add_option("WORKLOAD", arguments.workload, "A TOML file, or one of: " + workload_names())
      ->required()
      ->type_name("");
  add_job_flags(app, arguments.options);
  const bool has_job = parse_flags(app, argc, argv);
  arguments.launch.out = out;
  return has_job;
}

int run(int argc, char** argv) {
  Arguments arguments;
  std::exception_ptr bad_usage;  // Kept until MPI is up, so that one rank reports it.
  try {
    if (!parse(argc, argv, arguments)) return 0;
  } catch (const InputError&) {
    bad_usage = std::current_exception();
  }

  World world;
  try {
    std::optional<Job> job;
    world.together([&] {
      if (bad_usage) std::rethrow_exception(bad_usage);
      require_same_world(world, arguments.ranks);
      job.emplace(arguments.workload, arguments.options, world.size(), read_recorded_run);
    });
    const int status = run_session(world, *job, arguments.launch);
    if (world.rank() == 0 && !arguments.quiet) {
      fmt::print(stderr, "fabscope: done. For the results: fabscope analyze {}\n",
                 arguments.launch.out.string());
    }
    return status;
  } catch (const World::Stop& stop) {
    return stop.status;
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
