// What several commands share: flags, and how they are read.
#include "launch/commands/commands.h"

#include <fmt/format.h>

#include "analysis/importers/switches/telemetry.h"
#include "analysis/windows/stretch.h"
#include "plugin/record/attempts.h"
#include "workloads/input/timestamps.h"
#include "workloads/job/registry.h"

namespace fabscope {

std::vector<CommandSpec> all_commands() {
  std::vector<CommandSpec> all{accept_command(),   run_command(),   trace_command(),
                               simulate_command(), suite_command(), watch_command()};
  for (const auto& more : {report_commands(), html_commands(), cluster_commands()}) {
    all.insert(all.end(), more.begin(), more.end());
  }
  all.push_back(doctor_command());
  return all;
}

Options job_options(const Arguments& arguments) {
  const auto rate = arguments.own.get("lab", parse_rate);
  if (!rate) return arguments.job;
  const Options& flags = arguments.job;
  if (flags.get("line-rate", parse_rate).value_or(*rate).bits_per_s != rate->bits_per_s) {
    flags.reject("line-rate", "the lab's line rate is that of --lab. Leave this out.");
  }
  const std::string transport = flags.text("transport").value_or("auto");
  if (transport == "verbs") {
    flags.reject("transport", "the lab's links carry only TCP. Leave out this or --lab.");
  }
  Options lab;
  lab.set("line-rate", fmt::to_string(rate->bits_per_s), "--lab");
  if (transport == "auto") lab.set("transport", "tcp", "--lab");
  return lab.over(flags);
}

Subject workload_subject() {
  static const std::string help =
      "A TOML file, or one of: " + workload_names() + ". With --help, shows its options";
  return {"WORKLOAD", help.c_str()};
}

std::vector<Flag> host_flags() {
  return {{"hostfile", "FILE", "mpirun's host file"},
          {"host", "LIST", "mpirun's list of hosts, such as a:8,b:8"}};
}

std::vector<Flag> lab_flags() {
  return {
      {"lab", "RATE", "Run on pretended hosts on this machine, with links of this rate"},
      {"ranks-per-host", "N", "With --lab: hosts of N ranks, with a NIC on each of N rails", "1"},
      {"fault", "SPEC", "With --lab: break it, as in slow-link:rank=2,rate=100M",
       Given::repeatedly},
      {"leaf-spine", "SPEC",
       "With --lab: two tiers with ECMP, as in leaves=2,spines=2,oversubscription=1"}};
}

std::vector<Flag> analysis_flags() {
  return {
      {"line-rate", "RATE", "Bits per second per rank, such as 400G"},
      Flag{option::gpu.meaning_here("The GPU to predict for, such as h100")
               .or_else("the one that ran")},
      Flag{option::nvlink_rate},
      {"collective", "NAME", "For a log that does not tell its own"},
      {"switch-counters", "FILE",
       "CSV of switch telemetry, to line up with the phases; may be repeated", Given::repeatedly},
      Flag{option::date_order},
      {"switch-clock-offset", "TIME",
       "How far its times are ahead of the hosts', such as 2s or -5h", "0"},
      topology_flag};
}

std::vector<Flag> stretch_flags() {
  return {{"last", "TIME", "Only so much of the run's end, such as 10min"},
          {"from", "WHEN",
           "Only from then on: 14:05, a date and time, a Unix time, or 90s after the start"},
          {"until", "WHEN", "Only up to then"}};
}

Stretch chosen_stretch(const Options& options) {
  if (options.has("last") && options.has("from"))
    options.reject("last", "--from gives the start already. Leave one out.");
  return {options.get("last", [](const std::string& text) { return parse_time(text); }),
          options.get("from", parse_moment), options.get("until", parse_moment)};
}

std::filesystem::path chosen_attempt(const std::filesystem::path& subject, const Options& options) {
  const int newest = spool::newest_attempt(subject);
  return spool::attempt_folder(
      subject, static_cast<int>(options.integer(attempt_flag.name, 1, newest).value_or(newest)));
}

std::optional<SwitchTelemetry> switch_telemetry(const Arguments& arguments) {
  const auto ahead = arguments.own.get("switch-clock-offset", parse_clock_offset);
  if (!arguments.list("switch-counters").empty()) {
    return read_switch_telemetry(
        arguments.list("switch-counters"), ahead.value_or(Seconds{0}),
        arguments.own.given(option::date_order).value_or(DateOrder::unknown));
  }
  for (const char* key : {"switch-clock-offset", option::date_order.name}) {
    if (arguments.own.has(key)) arguments.own.reject(key, "it needs --switch-counters FILE.");
  }
  return std::nullopt;
}

}  // namespace fabscope
