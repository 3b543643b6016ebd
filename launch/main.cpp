// The `fabscope` command.
#include <fmt/format.h>

#include <algorithm>

#include "launch/commands.h"
#include "workloads/job/flags.h"

namespace fabscope {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "fabscope " FABSCOPE_VERSION);
    app_.require_subcommand(1);
    app_.footer(
        "Exit status: 0 done; 1 the run failed or data was wrong; 2 bad usage or input; 3 a "
        "threshold that you gave was missed.");

    CLI::App& run =
        add_job_command("run", "Run a workload under mpirun, then analyze it", run_command);
    add_value(run, "out", "DIR", "A new folder for the traces")->required();
    add_hosts(run);
    run.add_option("--fault", arguments_.faults,
                   "With --lab: break it, as in slow-link:rank=2,rate=100M")
        ->type_name("SPEC")
        ->allow_extra_args(false);
    add_value(run, "leaf-spine", "SPEC",
              "With --lab: two tiers with ECMP, as in leaves=2,spines=2,oversubscription=1");

    CLI::App* trace = app_.add_subcommand("trace", "Record any NCCL program, which follows --");
    commands_[trace] = trace_command;
    trace->footer(
        "As in: fabscope trace --out DIR -- torchrun --nproc-per-node 8 train.py\nSignals and the "
        "exit status pass through.");
    add_value(*trace, "out", "DIR", "A new folder for the traces")->required();
    add_value(*trace, "transport", "NAME",
              "native, wrap, verbs, tcp or auto [the job's own: wrap if it has a net plugin, else "
              "native]");
    add_value(*trace, "sample", "N", "Record one operation in N [1]");
    add_value(*trace, "record", "WHAT", "all, or operations without their transfers [all]");

    add_analyze();
    add_compare();

    CLI::App& plan = add_job_command(
        "plan", "Give a workload's bytes and Roofline, sending nothing", plan_command);
    add_value(plan, "ranks-per-host", "N", "For --split rail [1]");
    add_topology(plan);

    CLI::App& model = add_command("model", "Show a model's shape and KV cache size", model_command);
    model.add_option("CONFIG", arguments_.subject, "A Hugging Face config.json")
        ->required()
        ->type_name("");
    add_value(model, "context", "N", "Tokens [4096]");
    add_value(model, "dtype", "TYPE", "The cache's element type [bfloat16]", "-d,--datatype,");

    CLI::App& doctor =
        add_command("doctor", "Check the network's set-up, here or across hosts, changing nothing",
                    doctor_command);
    add_hosts(doctor);
    add_value(doctor, "np", "N", "How many ranks to deal out over the hosts [one on each]");
    add_value(doctor, "watch", "TIME", "How long to watch the error counters [1s]");
    add_value(doctor, "fail-on", "LEVEL", "Exit with 3 on a finding this grave: warning or error");
    add_value(doctor, "root", "DIR", "Read sys, proc and etc under this folder [/]");
  }

  int run(int argc, char** argv) {
    char** const end = argv + argc;
    char** const dashes = std::find(argv, end, std::string_view{"--"});
    if (argc > 1 && argv[1][0] != '-' && !has_command(argv[1])) {
      throw InputError{fmt::format(
          "'{}' is no command. Use run, trace, analyze, compare, plan, model or doctor.", argv[1])};
    }
    if (!parse_flags(app_, static_cast<int>(dashes - argv), argv)) return 0;
    const CLI::App* chosen = app_.get_subcommands().front();
    if (dashes != end) {
      if (!chosen->get_option_no_throw("--hostfile") && chosen->get_name() != "trace") {
        throw InputError{"only `run`, `trace` and `doctor` take arguments after --."};
      }
      arguments_.after_dashes.assign(dashes + 1, end);
    }
    return commands_.at(chosen)(arguments_);
  }

 private:
  using Body = int (*)(const Arguments&);

  [[nodiscard]] bool has_command(const std::string& name) const {
    return std::ranges::any_of(commands_,
                               [&](const auto& entry) { return entry.first->get_name() == name; });
  }

  CLI::App& add_command(const char* name, const char* help, Body body) {
    CLI::App* command = app_.add_subcommand(name, help);
    command->footer("");
    command->add_flag("--json", arguments_.json, "Print one JSON document and nothing else");
    commands_[command] = body;
    return *command;
  }

  CLI::App& add_job_command(const char* name, const char* help, Body body) {
    CLI::App& command = add_command(name, help, body);
    add_job_flags(command, arguments_.subject, arguments_.job);
    add_value(command, "np", "N", "How many ranks")->required();
    add_value(command, "lab", "RATE", "Give each rank a network namespace and a link of this rate");
    return command;
  }

  void add_analyze() {
    CLI::App& analyze =
        add_command("analyze", "Analyze a run's traces, or an nccl-tests log", analyze_command);
    analyze.add_option("DIR_OR_LOG", arguments_.subject, "The run's folder, or the log")
        ->required()
        ->type_name("");
    add_value(analyze, "line-rate", "RATE", "Bits per second per rank, such as 400G");
    add_value(analyze, "collective", "NAME", "For a log that does not tell its own");
    analyze
        .add_option("--switch-counters", arguments_.switch_counters,
                    "CSV of switch telemetry, to line up with the phases; may be repeated")
        ->type_name("FILE")
        ->allow_extra_args(false);
    add_value(analyze, "switch-clock-offset", "TIME",
              "How far its times are ahead of the hosts', such as 2s or -5h [0]");
    add_topology(analyze);
  }

  void add_compare() {
    CLI::App& compare =
        add_command("compare", "Set two runs or nccl-tests logs side by side", compare_command);
    compare
        .add_option("A", arguments_.subject,
                    "The baseline: a run's folder, a log, or a folder of repeats")
        ->required()
        ->type_name("");
    compare.add_option("B", arguments_.second_subject, "What is judged against it")
        ->required()
        ->type_name("");
    add_value(compare, "threshold", "PERCENT", "Exit with 3 if B is slower by more, such as 5%");
  }

  void add_topology(CLI::App& command) {
    add_value(command, "topology", "FILE",
              "Model the traffic on the fabric that this TOML file describes");
  }

  void add_hosts(CLI::App& command) {
    add_value(command, "hostfile", "FILE", "mpirun's host file");
    add_value(command, "host", "LIST", "mpirun's list of hosts, such as a:8,b:8");
    command.footer("Arguments after -- go to mpirun.");
  }

  CLI::Option* add_value(CLI::App& command, const std::string& key, const char* placeholder,
                         const char* help, const std::string& other_names = "") {
    const auto store = [this, key](const std::string& text) {
      arguments_.own.set(key, text, "--" + key);
    };
    return command.add_option_function<std::string>(other_names + "--" + key, store, help)
        ->type_name(placeholder);
  }

  CLI::App app_{"How close a GPU cluster's network runs to its limit under AI traffic.",
                "fabscope"};
  Arguments arguments_;
  std::map<const CLI::App*, Body> commands_;
};

}  // namespace
}  // namespace fabscope

int main(int argc, char** argv) try {
  const int status = fabscope::CommandLine{}.run(argc, argv);
  if (std::fflush(stdout) == 0) return status;
  std::perror("fabscope: cannot write the output");
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fabscope: %s\n", error.what());
  return dynamic_cast<const fabscope::InputError*>(&error) ? 2 : 1;
}
