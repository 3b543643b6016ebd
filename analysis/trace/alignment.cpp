#include "analysis/trace/alignment.h"

#include <algorithm>
#include <cmath>

namespace fabscope::trace {
namespace {

/// Two crystals that are each within 50 ppm.
constexpr std::int64_t ns_per_ns_of_drift = 10'000;

std::int64_t on_rank_0(const ClockRow& sample) { return sample.local_ns + sample.offset_ns; }

}  // namespace

std::int64_t Alignment::operator()(std::int64_t local_ns) const {
  if (local_ns == unknown || samples_.empty()) return local_ns;
  const auto next = std::ranges::upper_bound(samples_, local_ns, {}, &ClockRow::local_ns);
  if (next == samples_.begin()) return local_ns + next->offset_ns;
  const ClockRow& before = *std::prev(next);
  if (next == samples_.end()) return local_ns + before.offset_ns;
  const double share = static_cast<double>(local_ns - before.local_ns) /
                       static_cast<double>(next->local_ns - before.local_ns);
  return local_ns + before.offset_ns +
         std::llround(share * static_cast<double>(next->offset_ns - before.offset_ns));
}

std::optional<std::int64_t> Alignment::error_ns(std::int64_t aligned_ns) const {
  if (samples_.empty()) return std::nullopt;
  const auto next = std::ranges::upper_bound(samples_, aligned_ns, {}, on_rank_0);
  if (next != samples_.begin() && next != samples_.end()) {
    return std::max(std::prev(next)->error_ns, next->error_ns);
  }
  const ClockRow& nearest = next == samples_.end() ? samples_.back() : *next;
  if (nearest.error_ns == 0) return 0;  // It is rank 0's own clock.
  return nearest.error_ns + std::abs(aligned_ns - on_rank_0(nearest)) / ns_per_ns_of_drift;
}

}  // namespace fabscope::trace
