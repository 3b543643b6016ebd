// `fabscope trace`: runs any NCCL program with the plugin in its environment.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <cctype>
#include <cstring>

#include "analysis/trace/run_folder.h"
#include "analysis/trace/seal.h"
#include "analysis/trace/spool_folder.h"
#include "launch/commands/commands.h"
#include "launch/commands/plugin_loading.h"
#include "launch/process/mpirun.h"
#include "plugin/driver_api.h"
#include "plugin/environment.h"
#include "plugin/os/launcher.h"
#include "plugin/plugin_names.h"
#include "plugin/protocols.h"
#include "plugin/settings.h"

namespace fabscope {
namespace {

namespace fs = std::filesystem;
using plugin::Variables;

bool is_named(const std::string& value, const char* name) {
  return ::strcasecmp(value.c_str(), name) == 0;
}

fs::path plugin_folder(const Options& options) {
  const auto given = options.text("plugin-dir");
  if (!given) return (sibling_program("fabscope").parent_path() / "../lib").lexically_normal();
  if (std::error_code error; !fs::exists(fs::path{*given} / plugin_file, error)) {
    options.reject("plugin-dir", fmt::format("there is no {} in it.", plugin_file));
  }
  return fs::absolute(*given).lexically_normal();
}

/// Empty if the job uses our net plugin already, with its own settings.
std::string choose_transport(const Options& options, Variables job, const std::string& net) {
  const auto asked = options.choice("transport", {"native", "wrap", "verbs", "tcp", "auto"});
  if (!asked) {
    if (names_another_plugin(net)) return "wrap";
    return net.empty() || is_named(net, "none") ? "native" : "";
  }
  if (const std::string& forced = job["NCCL_NET"];
      asked != "native" && asked != "wrap" && !forced.empty() && !is_named(forced, "fabscope")) {
    options.reject(
        "transport",
        fmt::format("NCCL_NET={} makes NCCL pass over our transport. Unset it, or leave this out.",
                    forced));
  }
  if (const auto why = plugin::why_not_over_tcp(job["NCCL_PROTO"]); why && asked == "tcp") {
    options.reject("transport", *why);
  }
  return *asked;
}

/// Our own variables, given those that the job has.
Variables settings_for(const Options& options, Variables job, const fs::path& out) {
  const std::string net = job["NCCL_NET_PLUGIN"].substr(0, job["NCCL_NET_PLUGIN"].find(','));
  const std::string transport = choose_transport(options, job, net);
  Variables set{{"FABSCOPE_OUT", fs::absolute(out)}};
  if (const auto period = options.integer("sample", 1, INT32_MAX))
    set["FABSCOPE_SAMPLE"] = fmt::to_string(*period);
  if (const auto what = options.choice("record", {"all", "operations"}))
    set["FABSCOPE_RECORD"] = *what;
  if (const auto keep = options.get("keep", parse_size)) {
    if (keep->count < plugin::RecordSettings::min_keep ||
        keep->count > plugin::RecordSettings::max_keep)
      options.reject("keep", "give from 1M to 16T.");
    set["FABSCOPE_KEEP_BYTES"] = fmt::to_string(keep->count);
  }
  if (!transport.empty()) set["FABSCOPE_TRANSPORT"] = transport;
  if (transport == "wrap" && names_another_plugin(net)) set["FABSCOPE_WRAP"] = net;
  return set;
}

void export_all(const Variables& set) {
  for (const auto& [name, value] : set) ::setenv(name.c_str(), value.c_str(), 1);
}

bool is_one_of(const Command& command, std::initializer_list<std::string_view> programs) {
  const std::string name = fs::path{command.front()}.stem();
  return std::ranges::count(programs, name) > 0;
}

/// Open MPI gives other hosts only the variables that it is told to; srun and MPICH give them all.
void pass_to_other_hosts(Command& command, const Variables& set, const PluginLoading& loading) {
  if (!is_one_of(command, {"mpirun", "mpiexec", "orterun"}) ||
      capture({command.front(), "--version"}).text.find("open-mpi.org") == std::string::npos) {
    return;
  }
  constexpr std::string_view own_paths = "LD_LIBRARY_PATH=";
  for (std::size_t i = 2; i < command.size(); ++i) {
    if (command[i - 1] != "-x" || !command[i].starts_with(own_paths)) continue;
    command[i] = std::string{own_paths} + loading.library_path(command[i].substr(own_paths.size()));
  }
  std::vector<std::string> names;
  for (const auto& entry : plugin::process_variables()) {
    if (set.contains(entry.first) || entry.first.starts_with("FABSCOPE_"))
      names.push_back(entry.first);
  }
  // It refuses -x beside a list of its own.
  const auto list = std::ranges::find(command, "mca_base_env_list");
  const char* const inherited = std::getenv("OMPI_MCA_mca_base_env_list");
  if (command.end() - list > 1) {
    *std::next(list) += fmt::format(";{}", fmt::join(names, ";"));
  } else if (inherited) {
    ::setenv("OMPI_MCA_mca_base_env_list",
             fmt::format("{};{}", inherited, fmt::join(names, ";")).c_str(), 1);
  } else {
    for (const std::string& name : names) command.insert(command.begin() + 1, {"-x", name});
  }
}

/// Under a launcher each rank has a `fabscope trace` of its own, and only the first one speaks.
bool is_a_later_rank() {
  const auto rank = launcher::first_set(launcher::rank);
  return rank && rank->value != 0;
}

/// Inside the job, these faults would show only with NCCL_DEBUG set.
void require_sound_settings(const fs::path& out) {
  if (out.empty()) throw InputError{"--out is empty. Give a folder for the traces."};
  try {
    plugin::RecordSettings::from_environment();
  } catch (const std::runtime_error& error) {
    throw InputError{error.what()};
  }
}

/// Empty if nothing keeps a process from recording there.
std::optional<std::string> problem_with(const fs::path& out) {
  // For one process's rings.
  constexpr std::uintmax_t min_free_bytes = 20 << 20;
  if (::access((out / ".").c_str(), W_OK) != 0)
    return fmt::format("{} cannot be written: {}. Choose another --out", out.string(),
                       errno == ENOENT ? "it has been removed" : std::strerror(errno));
  if (std::error_code unknown; fs::space(out, unknown).available < min_free_bytes)
    return fmt::format("the disk of {} is full. Choose another --out", out.string());
  return std::nullopt;
}

/// As it can be pasted into a shell.
std::string as_argument(const fs::path& folder) {
  std::string text = (folder.string().starts_with('-') ? "./" : "") + folder.string();
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::strchr("/._-+", letter) != nullptr;
  };
  if (std::ranges::all_of(text, is_plain)) return text;
  std::string quoted = "'";
  for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string{letter};
  return quoted + "'";
}

/// Those that were over before this job began.
int count_ended_attempts(const fs::path& out) {
  const int newest = spool::newest_attempt(out);
  const fs::path folder = spool::attempt_folder(out, newest);
  const bool has_ended = trace::holds_run(folder) &&
                         std::ranges::none_of(trace::find_spools(folder), spool::is_in_use);
  return has_ended ? newest : newest - 1;
}

void seal_and_say(const fs::path& out, int ended_attempts, bool spans_hosts,
                  const PluginLoading& loading) {
  const auto which = spans_hosts ? trace::Spools::of_an_ended_job : trace::Spools::of_this_host;
  const int newest = spool::newest_attempt(out);
  std::vector<std::string> problems;
  // The job's GPUs stand idle meanwhile, and whoever reads the run seals the rest.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds{5};
  for (int attempt = newest; attempt > 0; --attempt) {
    const fs::path folder = spool::attempt_folder(out, attempt);
    std::ranges::move(is_a_later_rank() ? trace::seal_all(folder, which, {}, deadline)
                                        : trace::seal_when_released(folder, which, deadline),
                      std::back_inserter(problems));
  }
  if (is_a_later_rank()) return;
  for (const std::string& problem : problems) fmt::print(stderr, "fabscope: {}\n", problem);
  if (trace::holds_run(spool::attempt_folder(out, newest)) && newest > ended_attempts) {
    fmt::print(
        stderr, "fabscope: {}for the results: fabscope analyze {}\n",
        std::chrono::steady_clock::now() < deadline ? "" : "to seal the rest of the traces, and ",
        as_argument(out));
  } else if (const auto problem = problem_with(out)) {
    fmt::print(stderr, "fabscope: nothing was recorded, since {}.\n", *problem);
  } else {
    fmt::print(stderr,
               "fabscope: nothing was recorded in {}. One of these is why:\n"
               "  - NCCL could not load our plugin, and went on with the job's own. A container "
               "needs {}. NCCL_DEBUG=INFO gives the loader's reason.\n"
               "  - The launcher or the program dropped or replaced our variables.\n"
               "  - No NCCL communicator was made on a host that shares this folder.\n"
               "  - NCCL is older than 2.27, which takes --transport verbs or tcp.\n",
               out.string(), loading.needs());
  }
}

/// The job matters more than its trace.
int run_untraced(const Command& command, const std::string& problem) {
  const auto say = [&](const char* tense) {
    fmt::print(stderr, "fabscope: nothing {} recorded, since {}.\n", tense, problem);
  };
  say("will be");
  const int wait_status = stand_in_for(command);
  if (!is_a_later_rank()) say("was");
  return wait_status;
}

/// Returns what `waitpid` gave.
int run_traced(Command command, const Options& options) {
  const fs::path out = options.text("out").value();
  const Variables job = plugin::with_nccl_files(plugin::process_variables());
  require_sound_settings(out);
  Variables set = settings_for(options, job, out);
  PluginLoading loading{plugin_folder(options)};
  if (const auto problem = loading.problem()) {
    return run_untraced(command,
                        "our plugin does not load: " + *problem +
                            ". Install the programs and the plugin together, or give --plugin-dir");
  }
  if (std::error_code error; !fs::create_directories(out, error) && error)
    return run_untraced(command, fmt::format("{} cannot be made: {}. Choose another --out",
                                             out.string(), error.message()));
  if (::access(out.c_str(), W_OK) != 0)
    return run_untraced(command, problem_with(out).value_or(""));
  // `watch` stays while this is held, and so between attempts.
  const Descriptor held{::open(out.c_str(), O_RDONLY | O_CLOEXEC)};
  ::flock(held.get(), LOCK_SH);
  const int ended_attempts = count_ended_attempts(out);
  if (ended_attempts > 0 && !is_a_later_rank())
    fmt::print(stderr, "fabscope: {} holds an earlier run, so this is attempt {}.\n", out.string(),
               ended_attempts + 1);

  export_all(set);
  const auto transport = set.find("FABSCOPE_TRANSPORT");
  set.merge(loading.variables(job, transport == set.end() ? "" : transport->second, out));
  export_all(set);
  pass_to_other_hosts(command, set, loading);

  const int wait_status = stand_in_for(command);
  try {
    seal_and_say(out, ended_attempts, is_one_of(command, {"mpirun", "mpiexec", "orterun", "srun"}),
                 loading);
  } catch (const std::exception& error) {
    fmt::print(stderr, "fabscope: {}\n", error.what());
  }
  return wait_status;
}

int trace_program(const Arguments& arguments) {
  const Command& command = arguments.after_dashes;
  if (command.empty())
    throw InputError{
        "give the program after --, as in: fabscope trace --out DIR -- python train.py"};
  if (command.front().find('/') == std::string::npos
          ? !find_program(command.front())
          : ::access(command.front().c_str(), X_OK) != 0) {
    throw InputError{
        fmt::format("there is no program '{}' to run. Check its name and PATH.", command.front())};
  }
  return end_like(run_traced(command, arguments.own));
}

}  // namespace

CommandSpec trace_command() {
  return {
      .name = "trace",
      .help = "Record any NCCL program, which follows --",
      .body = trace_program,
      .flags = {{{"out", "DIR", "A folder for the traces. A job that starts again adds an attempt",
                  Given::always},
                 {"transport", "NAME", "native, wrap, verbs, tcp or auto",
                  "the job's own: wrap if it has a net "
                  "plugin, else native"},
                 {"plugin-dir", "DIR",
                  "The folder of another build of the plugin, such as the portable one"},
                 {"keep", "SIZE",
                  "The most that a rank keeps on disk. Older detail gives way to totals", "1G"},
                 {"sample", "N", "Record one operation in N", "1"},
                 {"record", "WHAT", "all, or operations without their transfers", "all"}}},
      .prints_json = false,
      .after_dashes =
          "As in: fabscope trace --out DIR -- torchrun --nproc-per-node 8 train.py\nSignals "
          "and the exit status pass through."};
}

}  // namespace fabscope
