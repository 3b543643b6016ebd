// The plugins that the job had before ours took their place. Each is loaded on first use, by the
// name that NCCL would have been given, and stays loaded.
#pragma once

#include <string>

namespace fabscope::plugin {

struct OtherPlugin {
  /// Null if it lacks the symbol, or is not loaded.
  [[nodiscard]] void* find(const std::string& symbol) const;

  void* library = nullptr;
  std::string problem;  ///< Why it is not loaded, if it was asked for by name.
};

/// FABSCOPE_WRAP's.
const OtherPlugin& wrapped_net();
/// FABSCOPE_WRAP_PROFILER's, or else the one that NCCL would have found by itself.
const OtherPlugin& wrapped_profiler();

/// A table of net ABI `version`, 9 to 12, that records around `inner`, which is of the same one.
/// All that it does not need to see goes straight to `inner`, under that plugin's own name.
void* wrapping_net_table(int version, const void* inner);

}  // namespace fabscope::plugin
