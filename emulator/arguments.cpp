#include "emulator/arguments.h"

#include "workloads/job/flags.h"
#include "workloads/job/registry.h"

namespace fabscope {

bool RankArguments::parse(const nccl_tests::CommandLine& line) {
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
  app.add_option("--np", ranks, "Fail unless MPI has this many ranks")->type_name("N");
  app.add_flag("--bind", launch.bind, "Share the host's cores out among unbound ranks");
  app.add_flag("--table", prints_table, "Print a sweep's results as nccl-tests does");
  // What `fabscope` alone passes.
  app.add_option("--lab-namespaces", launch.lab.namespaces)->delimiter(',')->group("");
  app.add_option("--lab-ranks", launch.lab.ranks)->delimiter(',')->group("");
  app.add_option("--lab-burst", launch.lab.burst_bytes)->group("");
  app.add_option("--lab-fault", launch.lab.faults)->allow_extra_args(false)->group("");
  app.add_option("--lab-start", launch.lab.start_pipe)->group("");
  app.add_flag("--launched", launch.is_launched)->group("");
  app.add_flag("--pair-summary", prints_pair_summary)->group("");
  app.add_option("WORKLOAD", workload,
                 "A TOML file, or one of: " + workload_names() + ". With --help, shows its options")
      ->required()
      ->type_name("");
  add_job_flags(app, options, line.arguments);
  std::vector<const char*> words;
  words.reserve(line.arguments.size());
  for (const std::string& word : line.arguments) words.push_back(word.c_str());
  const bool has_job = parse_flags(app, static_cast<int>(words.size()), words.data());
  launch.out = out;
  keeps_traces = out_flag->count() > 0;
  prints_table |= !line.program.empty();
  launch.needs_only_means = prints_table && !keeps_traces;
  average = line.average;
  if (!line.program.empty()) {
    launch.gpu = nccl_tests::variables().integer("NCCL_TESTS_DEVICE", 0, 1023);
  }
  return has_job;
}

}  // namespace fabscope
