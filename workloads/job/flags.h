// A job on the command line, which `fabscope run`, `fabscope plan` and the emulator share.
#pragma once

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "workloads/job/job.h"
#include "workloads/job/registry.h"

namespace fabscope {

inline std::string help_of(const OptionSpec& spec) {
  const std::string fallback = spec.default_text();
  return spec.meaning() + (fallback.empty() ? "" : " [" + fallback + "]");
}

/// `options` get its value when `app` parses.
inline CLI::Option* add_option(CLI::App& app, const OptionSpec& spec, Options& options) {
  const auto store = [&options, &spec](const std::string& text) {
    options.set(spec.name, text, flags_of(spec, "/", false));
  };
  const auto count = [store](std::int64_t times) { store(times > 0 ? "1" : "0"); };
  if (spec.is_flag()) return app.add_flag_function(flags_of(spec, ","), count, help_of(spec));
  return app.add_option_function<std::string>(flags_of(spec, ","), store, help_of(spec))
      ->type_name(std::string{spec.placeholder});
}

/// `options` are filled when `app` parses. It takes all options, but its help shows those of the
/// whole job and of the first workload that `words` name.
inline void add_job_flags(CLI::App& app, Options& options, std::span<const std::string> words) {
  const auto add = [&](const OptionSpec& spec, const std::string& group) {
    if (app.get_option_no_throw(std::string{"--"} + spec.name)) return;
    CLI::Option* const added = add_option(app, spec, options)->group(group);
    if (!spec.is_flag()) added->take_last();
  };
  if (const auto word = std::ranges::find_if(words, find_workload); word != words.end()) {
    app.description(std::string{find_workload(*word)->summary});
    for (const OptionSpec& spec : find_workload(*word)->options) add(spec, "Options of " + *word);
  }
  for (const OptionSpec& spec : whole_job_options()) add(spec, "Options of any job");
  for (const OptionSpec& spec : option_specs()) add(spec, "");
}

/// Parses, and returns false if that has printed the help or the version. Throws InputError.
inline bool parse_flags(CLI::App& app, int argc, const char* const* argv) {
  try {
    app.parse(argc, argv);
    return true;
  } catch (const CLI::Success& request) {
    app.exit(request);
    return false;
  } catch (const CLI::ParseError& error) {
    // A mistyped flag also makes a required one look missing; the mistake is the better message.
    const std::vector<std::string> extra = app.remaining(true);
    const std::string cause =
        extra.empty() ? std::string{error.what()} : "unknown argument '" + extra.front() + "'";
    throw InputError{cause + ". See --help."};
  }
}

}  // namespace fabscope
