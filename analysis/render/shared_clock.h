#pragma once

#include "analysis/trace/rank_trace.h"

namespace fabscope {

/// Puts all ranks' times on one axis. The emulator's are on one already. A traced program's hosts
/// go by their wall clocks, which is good enough to look at and not to measure by.
class SharedClock {
 public:
  /// What to add to the trace's times, to get those of the first trace that was given.
  std::int64_t offset_ns(const trace::RankTrace& trace) {
    if (!trace.clock.empty()) return 0;
    const std::int64_t zero_ns = trace.integer("clock_zero_unix_ns");
    if (zeros_ns_.empty()) first_zero_ns_ = zero_ns;
    return zeros_ns_.try_emplace(trace.text("host"), zero_ns).first->second - first_zero_ns_;
  }

 private:
  std::map<std::string, std::int64_t> zeros_ns_;  ///< By host.
  std::int64_t first_zero_ns_ = 0;
};

}  // namespace fabscope
