#pragma once

#include "analysis/trace/rank_trace.h"

namespace fabscope::trace {

/// A stretch of a rank's run that its counters can be asked about.
struct Stretch {
  std::int32_t phase;  ///< Its first row of `phases`.
  std::int64_t start_ns;
  std::int64_t end_ns;
};

/// The finished, measured iterations between two barriers; for a program's own marks, each phase.
std::vector<Stretch> measured_stretches(const RankTrace& trace);

/// One device's readings.
class CounterSeries {
 public:
  CounterSeries(const RankTrace& trace, std::int32_t device);

  [[nodiscard]] const std::vector<std::int64_t>& times() const { return times_; }
  /// Empty if the counter does not exist or could not be read at either time.
  [[nodiscard]] std::optional<std::uint64_t> delta(Text name, std::int64_t from_ns,
                                                   std::int64_t to_ns) const;
  [[nodiscard]] std::vector<Text> names() const;

 private:
  std::vector<std::int64_t> times_;
  std::map<Text, std::vector<std::pair<std::int64_t, std::uint64_t>>> changes_;
};

/// For the whole run, and for each stretch that the readings can tell from its neighbours.
/// `barriers_ns` are the times of the readings that were taken at barriers.
std::vector<CounterDeltaRow> counter_deltas(const RankTrace& trace,
                                            const std::vector<std::int64_t>& barriers_ns);

}  // namespace fabscope::trace
