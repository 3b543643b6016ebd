// A job on the command line, which `fabscope run`, `fabscope plan` and the emulator share.
#pragma once

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "workloads/input/options.h"

namespace fabscope {

/// `options` are filled when `app` parses.
inline void add_job_flags(CLI::App& app, Options& options) {
  for (const OptionSpec& spec : option_specs()) {
    const std::string flag = "--" + spec.key;
    const std::string origin = spec.short_flag.empty() ? flag : "-" + spec.short_flag + "/" + flag;
    std::string names = spec.short_flag.empty() ? flag : "-" + spec.short_flag + "," + flag;
    for (const std::string& alias : spec.aliases) names += ",--" + alias;
    const auto store = [&options, &spec, origin](const std::string& text) {
      options.set(spec.key, text, origin);
    };
    if (spec.placeholder.empty()) {
      app.add_flag_function(
             names, [store](std::int64_t count) { store(count > 0 ? "1" : "0"); }, spec.help)
          ->group(spec.section);
      continue;
    }
    app.add_option_function<std::string>(names, store, spec.help)
        ->type_name(spec.placeholder)
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
        ->group(spec.section);
  }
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
