#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "analysis/analyze.h"
#include "analysis/hosts/answers.h"
#include "analysis/importers/replay/recorded_run.h"
#include "analysis/render/table.h"
#include "analysis/trace/run_folder.h"
#include "analysis/trace/seal.h"
#include "launch/commands/commands.h"
#include "launch/lab/experiment.h"
#include "launch/process/gather.h"
#include "launch/process/mpirun.h"
#include "workloads/job/job.h"

namespace fabscope {
namespace {

namespace fs = std::filesystem;

/// For hosts that share no folder with this one.
void gather_missing(const Arguments& arguments, const fs::path& out) try {
  const Options& own = arguments.own;
  if (const auto missing = gather::missing_ranks(out); missing && missing->empty()) return;
  if (!own.has("hostfile") && !own.has("host")) return;
  const gather::Request request{.source = out,
                                .out = out,
                                .hosts = read_hosts(own),
                                .for_launcher = settings_among(arguments.after_dashes)};
  fmt::print(stderr, "fabscope: gathering the traces from the hosts\n");
  for (const gather::Delivery& delivery : gather::fetch_traces(request)) {
    if (delivery.problem.empty()) continue;
    fmt::print(stderr, "fabscope: {}: {}\n", delivery.host, printable(delivery.problem));
  }
} catch (const InputError& error) {
  fmt::print(stderr, "fabscope: cannot gather the traces: {}\n", error.what());
}

void finish_experiment(lab::Experiment& experiment, const fs::path& out, const Ending& ending) {
  experiment.finish(out);
  if (ending.status != 0 || ending.interrupted_by) return;
  for (const std::string& spec : experiment.idle_faults()) {
    fmt::print(stderr, "fabscope: --fault {} did nothing: the job ended before its turn.\n",
               printable(spec));
  }
}

/// In place of a report, for the programs that read one.
void print_failure(const Arguments& arguments, const std::string& reason) {
  if (arguments.json) fmt::print("{}", json_document(nlohmann::json{{"failure", reason}}));
}

/// Empty if it did not fail. The first rank to fail knows best; the others only lose their peer.
std::string reason_of(const Ending& ending) {
  if (ending.interrupted_by) return "the run was interrupted.";
  const auto reasons = read_answers(std::istringstream{ending.output}, "failure");
  if (!reasons.empty()) return reasons.front().get<std::string>();
  return ending.status != 0 ? fmt::format("mpirun ended with status {}.", ending.status) : "";
}

int run_job(const Arguments& arguments) try {
  const Options& own = arguments.own;
  const bool in_lab = own.has("lab");
  const auto ranks =
      static_cast<int>(own.integer("np", 1, in_lab ? Lab::max_ranks : max_ranks).value());
  const fs::path out = own.text("out").value();
  const auto design = lab::Design::read(own, arguments.list("fault"), ranks);
  const Options options =
      design ? design->complete(job_options(arguments)) : job_options(arguments);
  const Job job{arguments.subjects[0],
                options,
                {ranks, design ? design->ranks_per_host : 1},
                read_recorded_run};
  if (design) job.require_placement();
  trace::require_free_folder(out);
  const Mpirun mpirun{ranks, mpirun_arguments(own, arguments.after_dashes)};
  if (in_lab && (own.has("hostfile") || own.has("host"))) {
    own.reject("lab", "the lab is on this machine alone. Leave out the hosts.");
  }
  // Elsewhere only the ranks can know their memory, and they check it before they record.
  if (mpirun.is_local() && (job.backend == "host" || !fs::exists("/dev/nvidiactl"))) {
    require_memory(job, ranks, available_host_memory(), "this host");
  }

  Command emulator{sibling_program("fabscope-emulator"), "--launched",
                   fmt::format("--np={}", ranks), "--out=" + fs::absolute(out).string()};
  if (!mpirun.binds()) emulator.emplace_back("--bind");
  std::optional<lab::Experiment> experiment;
  if (design) {
    std::ranges::copy(experiment.emplace(*design).arguments(), std::back_inserter(emulator));
  }
  for (const std::string& argument : options.arguments()) emulator.push_back(argument);
  emulator.push_back(arguments.subjects[0]);

  Ending ending = mpirun.run(emulator);
  if (trace::holds_run(out)) trace::seal_when_released(out, trace::Spools::of_an_ended_job);
  try {
    if (!ending.interrupted_by && ending.status != 2) gather_missing(arguments, out);
  } catch (const Interrupted& interruption) {
    ending.interrupted_by = interruption.signal;
  }
  const int failure = ending.interrupted_by ? 128 + ending.interrupted_by : 1;
  if (ending.interrupted_by) fmt::print(stderr, "fabscope: interrupted; the ranks have stopped.\n");
  const std::string reason = reason_of(ending);
  if (!trace::holds_run(out)) {
    print_failure(arguments, reason.empty() ? "the run left no trace here." : reason);
    if (ending.status == 0) {
      fmt::print(stderr,
                 "fabscope: {} has no trace here. If the hosts share no folder, use "
                 "`fabscope gather`.\n",
                 out.string());
    }
    return ending.status == 2 ? 2 : failure;
  }
  try {
    if (experiment) finish_experiment(*experiment, out, ending);
    Report report = analyze_folder(out, std::nullopt);
    report.failure = reason;
    if (!arguments.json) fmt::print(stderr, "\n");
    const int status = print_report(report, arguments);
    return ending.status != 0 || ending.interrupted_by || !report.complete ? failure : status;
  } catch (const InputError& error) {
    // The run failed; its input was not at fault.
    throw std::runtime_error{reason.empty() ? error.what() : reason + " And " + error.what()};
  }
} catch (const std::exception& error) {
  print_failure(arguments, error.what());
  throw;
}

}  // namespace

CommandSpec run_command() {
  return {.name = "run",
          .help = "Run a workload under mpirun, then analyze it",
          .body = run_job,
          .subjects = {workload_subject()},
          .flags = {{{"np", "N", "How many ranks", Given::always},
                     {"out", "DIR", "A new folder for the traces", Given::always},
                     details_flag},
                    host_flags(),
                    lab_flags(),
                    {idle_hosts_flag}},
          .takes_job_flags = true,
          .after_dashes = mpirun_follows};
}

}  // namespace fabscope
