// The subcommands of `fabscope`. Each declares its flags beside its code.
#pragma once

#include <string>

#include "analysis/analyze.h"
#include "launch/process/child.h"
#include "workloads/input/options.h"

namespace fabscope {

struct Stretch;
/// The command line. Values stay as text until a command parses them, so that errors name the flag.
struct Arguments {
  /// The values of a flag that may be repeated.
  [[nodiscard]] std::vector<std::string> list(const std::string& key) const {
    const auto found = lists.find(key);
    return found == lists.end() ? std::vector<std::string>{} : found->second;
  }

  std::vector<std::string> subjects;  ///< The workload, folders or files.
  Options job;
  Options own;  ///< The command's other values.
  std::map<std::string, std::vector<std::string>> lists;
  Command after_dashes;  ///< For mpirun, or the program to trace.
  bool json = false;
};

enum class Given { optionally, always, repeatedly };

struct Subject {
  const char* name;
  const char* help;
  Given given = Given::always;  ///< Only the last may be given otherwise.
};

struct Flag : OptionSpec {
  /// `value` is empty for a flag that takes none.
  constexpr Flag(const char* key, const char* value, const char* meaning,
                 const char* by_default = "", Given how = Given::optionally)
      : OptionSpec{.name = key, .help = meaning, .fallback = by_default, .placeholder = value},
        given{how} {}
  constexpr Flag(const char* key, const char* value, const char* meaning, Given how)
      : Flag{key, value, meaning, "", how} {}
  explicit constexpr Flag(const OptionSpec& spec) : OptionSpec{spec} {}

  Given given = Given::optionally;
};

struct CommandSpec {
  const char* name;
  const char* help;
  /// Returns the exit status, and throws InputError for bad input.
  int (*body)(const Arguments&);
  std::vector<Subject> subjects;
  std::vector<std::vector<Flag>> flags;
  bool takes_job_flags = false;
  bool prints_json = true;
  const char* after_dashes = nullptr;  ///< What follows `--`, for the help; null if nothing may.
};

inline constexpr const char* program_summary =
    "How close a GPU cluster's network runs to its limit under AI traffic.";
inline constexpr const char* exit_statuses =
    "0 done; 1 the run failed or data was wrong; 2 bad usage or input; 3 a threshold that you gave "
    "was missed.";
inline constexpr const char* mpirun_follows = "Arguments after -- go to mpirun.";

// Flags that several commands have.
Subject workload_subject();
std::vector<Flag> host_flags();
std::vector<Flag> lab_flags();
inline constexpr Flag idle_hosts_flag{"idle-hosts", "LIST",
                                      "With --lab: more hosts, such as host1, that get no ranks"};
std::vector<Flag> analysis_flags();
std::vector<Flag> stretch_flags();
inline constexpr Flag details_flag{"details", "",
                                   "Print all tables, such as the gap and the ports' counters"};
inline constexpr Flag attempt_flag{"attempt", "N", "Of a traced job that was restarted",
                                   "the newest"};
inline constexpr Flag topology_flag{
    "topology", "FILE", "Model the traffic on the fabric that this TOML file describes"};

CommandSpec accept_command();
CommandSpec run_command();
CommandSpec simulate_command();
CommandSpec trace_command();
CommandSpec watch_command();
CommandSpec suite_command();
CommandSpec doctor_command();
std::vector<CommandSpec> report_commands();
std::vector<CommandSpec> html_commands();
std::vector<CommandSpec> cluster_commands();
std::vector<CommandSpec> all_commands();

/// The job's flags, with what --lab implies: its rate as the line rate, and TCP.
Options job_options(const Arguments& arguments);

/// The folder of the attempt that --attempt names, or of the newest. Any other path stays as it is.
std::filesystem::path chosen_attempt(const std::filesystem::path& subject, const Options& options);

Stretch chosen_stretch(const Options& options);
std::optional<SwitchTelemetry> switch_telemetry(const Arguments& arguments);
/// Of the run or the log that is the first subject, by the `analysis_flags`.
Report analyze_subject(const Arguments& arguments, reading::Workers* workers = nullptr);

/// Prints a report, and returns 1 if it shows a failure, wrong data or damaged files, else 0.
int print_report(const Report& report, const Arguments& arguments);

/// `fabscope suite screen`.
int screen_command(const Arguments& arguments);
/// Those that it has beside `suite`'s.
std::vector<Flag> screen_flags();

}  // namespace fabscope
