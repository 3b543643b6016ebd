#pragma once

#include <filesystem>

#include "workloads/core/script.h"
#include "workloads/core/stride.h"

namespace fabscope {

/// What `replay` calls the sends and receives that a traced program launched together.
inline constexpr std::string_view replayed_messages = "messages";

/// A trace as something to run again. Its sizes are as recorded.
struct RecordedJob {
  std::string source;
  int ranks;  ///< That it ran on.
  /// One for each rank. Or one that all follow, each in its own groups, which `strides` then gives.
  std::vector<Script> scripts{};
  std::vector<Stride> strides{};
  std::map<std::string, std::int64_t> left_out{};  ///< Operations, by name.
  double scale = 1;                                ///< That it was recorded at.
};

struct TimedAction {
  std::int64_t start_ns, end_ns;
  Action action;  ///< Without its stream.
};

/// Adds communication in the order given, each group's on a stream of its own, with the recorded
/// gaps as compute. What began after all before it had ended waits for the last of those, and then
/// for the gap. What began while another ran keeps its distance from the start before it.
void add_timeline(Script& script, std::vector<TimedAction> timeline);

/// One rank's trace from PyTorch's profiler, for `ranks` ranks. Throws InputError.
RecordedJob read_pytorch_trace(const std::filesystem::path& path, int ranks);

}  // namespace fabscope
