// The `fabscope` command.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "launch/commands/commands.h"
#include "workloads/job/flags.h"

namespace fabscope {
namespace {

class CommandLine {
 public:
  explicit CommandLine(const Command& words) {
    app_.set_version_flag("--version", "fabscope " FABSCOPE_VERSION);
    app_.require_subcommand(1);
    for (const CommandSpec& spec : commands_) add(spec, words);
    app_.footer(std::string{"Exit status: "} + exit_statuses);
  }

  int run(int argc, char** argv) {
    char** const end = argv + argc;
    char** const dashes = std::find(argv, end, std::string_view{"--"});
    if (argc > 1 && argv[1][0] != '-') find(argv[1]);
    if (!parse_flags(app_, static_cast<int>(dashes - argv), argv)) return 0;
    const CommandSpec& chosen = find(app_.get_subcommands().front()->get_name());
    if (dashes != end) {
      if (!chosen.after_dashes) {
        throw InputError{fmt::format("`{}` takes no arguments after --.", chosen.name)};
      }
      arguments_.after_dashes.assign(dashes + 1, end);
    }
    return chosen.body(arguments_);
  }

 private:
  const CommandSpec& find(std::string_view name) {
    std::vector<std::string_view> names;
    for (const CommandSpec& spec : commands_) {
      if (names.emplace_back(spec.name) == name) return spec;
    }
    throw InputError{
        fmt::format("'{}' is no command. Use one of: {}.", name, fmt::join(names, ", "))};
  }

  void add(const CommandSpec& spec, const Command& words) {
    CLI::App& command = *app_.add_subcommand(spec.name, spec.help);
    if (spec.after_dashes) command.footer(spec.after_dashes);
    if (spec.prints_json) {
      command.add_flag("--json", arguments_.json, "Print JSON and nothing else");
    }
    for (const Subject& subject : spec.subjects) {
      add_list(command, subject.name, subject.help, arguments_.subjects)
          ->expected(1, subject.given == Given::repeatedly ? -1 : 1)
          ->allow_extra_args(subject.given == Given::repeatedly)
          ->required(subject.given != Given::optionally)
          ->type_name("");
    }
    for (const std::vector<Flag>& flags : spec.flags) {
      for (const Flag& flag : flags) add(command, flag);
    }
    if (spec.takes_job_flags) add_job_flags(command, arguments_.job, words);
  }

  void add(CLI::App& command, const Flag& flag) {
    if (flag.given != Given::repeatedly) {
      add_option(command, flag, arguments_.own)->required(flag.given == Given::always);
      return;
    }
    add_list(command, flags_of(flag, ","), help_of(flag), arguments_.lists[flag.name])
        ->type_name(std::string{flag.placeholder})
        ->allow_extra_args(false);
  }

  static CLI::Option* add_list(CLI::App& command, const std::string& names, const std::string& help,
                               std::vector<std::string>& list) {
    const auto store = [&list](const std::vector<std::string>& values) {
      list.insert(list.end(), values.begin(), values.end());
    };
    return command.add_option_function<std::vector<std::string>>(names, store, help);
  }

  CLI::App app_{program_summary, "fabscope"};
  Arguments arguments_;
  const std::vector<CommandSpec> commands_ = all_commands();
};

}  // namespace
}  // namespace fabscope

int main(int argc, char** argv) try {
  const int status = fabscope::CommandLine{{argv, argv + argc}}.run(argc, argv);
  if (std::fflush(stdout) == 0) return status;
  std::perror("fabscope: cannot write the output");
  return 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fabscope: %s\n", error.what());
  return dynamic_cast<const fabscope::InputError*>(&error) ? 2 : 1;
}
