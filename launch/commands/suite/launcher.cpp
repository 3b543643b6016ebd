#include "launch/commands/suite/launcher.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <cmath>

#include "analysis/importers/replay/recorded_run.h"
#include "analysis/plan.h"
#include "analysis/trace/rank_trace.h"
#include "launch/lab/experiment.h"
#include "launch/process/hosts.h"
#include "launch/process/mpirun.h"
#include "plugin/os/descriptor.h"
#include "workloads/input/text_file.h"
#include "workloads/job/registry.h"

namespace fabscope::suite {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

/// mpirun, connecting, sealing and the analysis, on a few hosts.
constexpr Seconds start_up = 700ms;

/// A run's own messages would drown the suite's.
class ErrorsTo {
 public:
  explicit ErrorsTo(const fs::path& log) {
    const Descriptor file{::open(log.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)};
    if (!file)
      throw std::system_error{errno, std::generic_category(), "cannot write " + log.string()};
    ::dup2(file.get(), STDERR_FILENO);
  }
  ErrorsTo(const ErrorsTo&) = delete;
  ErrorsTo& operator=(const ErrorsTo&) = delete;
  ~ErrorsTo() { ::dup2(before_.get(), STDERR_FILENO); }

 private:
  Descriptor before_{::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3)};
};

/// `job` has one of the run's `iterations`, since planning them all would take long.
Seconds length_of(const Job& job, const Json& settings, std::int64_t iterations) {
  const auto number = [&](const char* key) { return settings.at(key).get<double>(); };
  if (settings.contains("tests_fabric")) return Seconds{number("timetable_s")};
  if (!settings.contains("arrival_span_s")) {
    const JobTimes once = plan_job(job).job;
    return once.roofline.value_or(once.compute) *
           (static_cast<double>(iterations) + settings.value("warmup_iterations", 0.0));
  }
  const double links = std::min(number("prefill_instances") * number("prefill_tp"),
                                number("decode_instances") * number("decode_tp"));
  return Seconds{
      std::max(
          {number("arrival_span_s"), 8 * number("kv_bytes") / links / job.line_rate->bits_per_s,
           number("input_tokens") * number("prefill_token_time_s") / number("prefill_instances")}) +
      number("decode_step_time_s") * number("output_tokens") / number("requests")};
}

Options options_of(const Values& values) {
  Options options;
  for (const auto& [key, value] : values) options.set(key, value, key);
  return options;
}

}  // namespace

Launcher::Launcher(const Arguments& arguments) : arguments_{arguments} {
  for (const std::string& word : arguments.job.arguments()) {
    flags_[word.substr(2, word.find('=') - 2)] = word.substr(word.find('=') + 1);
  }
  // Refuse what is wrong for any run, or every row would be left out for it.
  const auto ranks = static_cast<int>(
      arguments.own.integer("np", 2, in_lab() ? Lab::max_ranks : max_ranks).value());
  const auto lab = lab::Design::read(arguments.own, arguments.list("fault"), ranks);
  if (lab) ranks_per_host_ = lab->ranks_per_host;
  mpirun_arguments(arguments.own, {});
  Arguments whole{.own = arguments.own};
  for (const auto& [key, value] : flags_) {
    if (is_for_whole_job(key)) whole.job.set(key, value, "--" + key);
  }
  const Job job{"throughput", job_options(whole), ranks};
  speed_ = job.line_rate;
  transport_ = job.transport;
}

void Launcher::meet_fabric(int ranks, const fs::path& folder) {
  const bool knows_hosts =
      in_lab() ||
      Mpirun{ranks, mpirun_arguments(arguments_.own, arguments_.after_dashes)}.is_local();
  if (speed_ && transport_ != "auto" && knows_hosts) return;
  Values values{{"duration", "300ms"}, {"timeout", "60"}};
  for (const auto& [key, value] : flags_) {
    if (is_for_whole_job(key)) values[key] = value;
  }
  std::optional<Outcome> probe = Outcome::recall(folder);
  if (!probe || probe->status != Outcome::Status::done)
    probe = launch({.workload = "throughput"}, ranks, options_of(values), folder);
  if (probe->was_refused) throw InputError{probe->reason};
  if (probe->status == Outcome::Status::failed) {
    throw std::runtime_error{
        fmt::format("a first short run failed: {} See {}.log, or try `fabscope suite screen`.",
                    probe->reason, folder.string())};
  }
  const Json& setup = probe->analysis.at("setup");
  transport_ = setup.at("transport").is_string() ? setup["transport"] : "";
  if (const int hosts = setup.at("hosts"); hosts > 1) ranks_per_host_ = (ranks + hosts - 1) / hosts;
  if (speed_) return;
  if (setup.at("line_rate_bits_per_s").is_number())
    port_rate_ = BitRate{setup["line_rate_bits_per_s"]};
  speed_ =
      port_rate_.value_or(BitRate{probe->analysis.at("fabric").at(0).at("flow_p50_bits_per_s")});
}

void Launcher::suppose_fabric(int ranks) {
  if (const auto hosts = in_lab() ? 0 : std::ssize(read_hosts(arguments_.own)); hosts > 1)
    ranks_per_host_ = static_cast<int>((ranks + hosts - 1) / hosts);
  if (speed_) return;
  port_rate_ = speed_ = BitRate{400e9};
  fmt::print(stderr,
             "fabscope: the times are for NICs of 400 Gbit/s. Give --line-rate for others.\n");
}

void Launcher::apply_flags(Suite& suite) const {
  for (const auto& [key, value] : flags_) {
    bool is_used = is_for_whole_job(key);
    for (Test& test : suite.tests) {
      for (Row& row : test.rows) {
        const bool is_set = row.options.contains(key);
        // Several groups at once change no value of a test.
        const WorkloadSpec* spec = find_workload(test.workload);
        const bool splits = key == "split" && spec && find_named(spec->options, key);
        if (!is_for_whole_job(key) && !is_set && !splits) continue;
        is_used = true;
        suite.is_changed |= is_set && row.options[key] != value;
        row.replace(key, value);
      }
      std::set<std::string> names;
      std::erase_if(test.rows, [&](const Row& row) { return !names.insert(row.name()).second; });
    }
    if (!is_used)
      throw InputError{
          fmt::format("--{}: no test of this suite sets it. Leave it out, or copy the suite's file "
                      "and edit that.",
                      key)};
  }
}

Launcher::Prepared Launcher::prepare(const Test& test, const Row& row) const {
  const int ranks = static_cast<int>(*arguments_.own.integer("np", 1, max_ranks));
  if (row.ranks > ranks) throw InputError{fmt::format("there are {} ranks.", ranks)};
  lab::Design::read(arguments_.own, arguments_.list("fault"), row.ranks);
  Values values = row.options;
  if (test.requests_for) {
    const double rate = options_of(values).real("rate", 0, 1e9).value_or(0);
    values["requests"] =
        fmt::to_string(std::max(4LL, std::llround(rate * test.requests_for->count())));
  }
  Values assumed = values;
  if (transport_ == "tcp") assumed["transport"] = transport_;
  if (in_lab() || port_rate_) assumed["line-rate"] = fmt::to_string(speed_->bits_per_s);
  std::optional<Job> job;
  const auto settings_of_job = [&] {
    return job
        .emplace(test.workload, options_of(assumed), Cluster{row.ranks, ranks_per_host_},
                 read_recorded_run)
        .workloads.front()
        ->describe();
  };
  const std::int64_t iterations = options_of(values).integer("iters", 1, INT32_MAX).value_or(1);
  if (values.contains("iters")) assumed["iters"] = "1";
  Json settings = settings_of_job();
  if (settings.contains("tests_fabric")) {
    if (values.contains("iters")) assumed["iters"] = values["iters"];
    settings = settings_of_job();
    // These pace by the line rate, which the others leave to each rank's ports.
    if (port_rate_) values["line-rate"] = assumed["line-rate"];
  }
  job->line_rate = speed_;
  const Seconds length = length_of(*job, settings, iterations);
  // So that a hang costs one run, and not the suite. A rank with no part may wait for all of it.
  const Seconds timeout = length + std::clamp<Seconds>(2 * length, 60s, 600s);
  values.try_emplace("timeout", fmt::format("{:.0f}", timeout.count()));
  return {options_of(values), length + start_up};
}

Seconds Launcher::estimate(const Test& test, const Row& row) const {
  return prepare(test, row).estimate;
}

Outcome Launcher::run(const Test& test, const Row& row, const fs::path& folder) const {
  return launch(test, row.ranks, prepare(test, row).options, folder);
}

Outcome Launcher::launch(const Test& test, int ranks, const Options& options,
                         const fs::path& folder) const {
  // What an interrupted run recorded is kept.
  for (int attempt = 1; fs::exists(folder); ++attempt) {
    const fs::path aside = fmt::format("{}.unfinished-{}", folder.string(), attempt);
    if (!fs::exists(aside)) fs::rename(folder, aside);
  }
  fs::create_directories(folder);
  Command command{
      sibling_program("fabscope"), "run", test.workload, "--json", fmt::format("--np={}", ranks),
      "--out=" + folder.string()};
  for (const std::string key :
       {"hostfile", "host", "lab", "ranks-per-host", "leaf-spine", "idle-hosts"}) {
    if (const auto value = arguments_.own.text(key))
      command.push_back(fmt::format("--{}={}", key, *value));
  }
  for (const std::string& fault : arguments_.list("fault")) command.push_back("--fault=" + fault);
  for (const std::string& fault : in_lab() ? test.lab_faults : Command{})
    command.push_back("--fault=" + fault);
  std::ranges::copy(options.arguments(), std::back_inserter(command));
  command.emplace_back("--");
  std::ranges::copy(arguments_.after_dashes, std::back_inserter(command));

  const fs::path log = folder.string() + ".log";
  const auto started = std::chrono::steady_clock::now();
  const Ending ending = [&] {
    const ErrorsTo errors{log};
    return supervise(command, Capture::output);
  }();
  if (ending.interrupted_by) throw Interrupted{ending.interrupted_by};
  Outcome outcome =
      Outcome::keep(folder, command, ending, std::chrono::steady_clock::now() - started);
  if (arguments_.own.has("discard-traces") && outcome.status == Outcome::Status::done &&
      outcome.analysis["findings"].empty()) {
    for (const auto& [rank, file] : trace::find_rank_files(folder)) fs::remove(file);
  }
  return outcome;
}

Json Launcher::settings() const {
  Json all{{"options", flags_},
           {"faults", arguments_.list("fault")},
           {"mpirun", arguments_.after_dashes}};
  for (const char* key : {"np", "host", "lab", "leaf-spine"})
    all[key] = arguments_.own.text(key).value_or("");
  if (const auto count = arguments_.own.text("ranks-per-host")) all["ranks-per-host"] = *count;
  const auto hostfile = arguments_.own.text("hostfile");
  all["hostfile"] = hostfile ? read_text_file(*hostfile) : "";
  return all;
}

}  // namespace fabscope::suite
