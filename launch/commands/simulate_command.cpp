#include <fmt/format.h>

#include "analysis/importers/replay/recorded_run.h"
#include "analysis/render/table.h"
#include "analysis/trace/run_folder.h"
#include "emulator/simulated/simulation.h"
#include "launch/commands/commands.h"

namespace fabscope {
namespace {

constexpr Option<Seconds> time_limit{
    "time-limit", "Refuse a simulation that is expected to take longer", {.fallback = "30min"}};

int simulate_job(const Arguments& arguments) {
  const Options& own = arguments.own;
  const auto ranks = static_cast<int>(own.integer("np", 1, max_ranks).value());
  const std::filesystem::path out = own.text("out").value();
  const DescribedJob job{
      arguments.subjects[0], arguments.job, {ranks, own.text("topology")}, read_recorded_run};
  trace::require_free_folder(out);
  auto [report, idle_faults] =
      simulated::simulate(job, arguments.list("fault"), own[time_limit], out);
  for (const std::string& spec : idle_faults)
    fmt::print(stderr, "fabscope: --fault {} did nothing: the job ended before its turn.\n",
               printable(spec));
  if (!report.failure.empty()) fmt::print(stderr, "fabscope: {}\n", report.failure);
  report.notes.insert(report.notes.begin(), job.assumptions.begin(), job.assumptions.end());
  return std::max(print_report(report, arguments), report.failure.empty() ? 0 : 1);
}

}  // namespace

CommandSpec simulate_command() {
  return {.name = "simulate",
          .help = "Run a workload through simulated switches, then analyze it",
          .body = simulate_job,
          .subjects = {workload_subject()},
          .flags = {{{"np", "N", "How many ranks", Given::always},
                     {"topology", "FILE", "The fabric, in TOML", Given::always},
                     {"out", "DIR", "A new folder for the traces", Given::always},
                     {"fault", "SPEC", "Break it, as in stalled-receiver:rank=2,until=1ms",
                      Given::repeatedly},
                     Flag{time_limit},
                     details_flag}},
          .takes_job_flags = true};
}

}  // namespace fabscope
