// The parsers that are fuzzed.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace fabscope::fuzz {

struct Target {
  std::string name;
  std::vector<std::string> seeds;  ///< Inputs that it accepts.
  /// `file` holds `input`, in a folder of its own. Refuses by throwing InputError.
  void (*parse)(const std::string& input, const std::filesystem::path& file);
  /// A spool's ids may jump by millions after lost records, so a damaged one can ask for gigabytes.
  bool may_ask_much = false;
};

std::vector<Target> all_targets();

}  // namespace fabscope::fuzz
