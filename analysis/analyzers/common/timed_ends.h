// Picks what one trace's single transfers add to the one-way times and the arrival rates.
#pragma once

#include <array>
#include <unordered_map>

#include "analysis/report.h"
#include "analysis/trace/alignment.h"
#include "analysis/trace/rank_trace.h"

namespace fabscope {

/// A send's posting or a receive's arrival.
struct TimedEnd {
  /// A phase keeps so many of each direction.
  static constexpr std::size_t sample_size = 1 << 14;

  std::uint64_t identity;  ///< The same at the other end, and evenly spread.
  std::int64_t time_ns;
  std::int64_t error_ns = 0;  ///< Of that time on rank 0's clock, or `unknown`.
  StampedBy stamped_by = StampedBy::polling;
  std::int64_t noticed_after_ns = 0;
  std::int64_t conversion_error_ns = 0;  ///< Of a stamp, on its own host's clock.
};

struct SampleLimits {
  std::string phase;
  /// By direction: no higher one can be in the sample.
  std::array<std::uint64_t, 2> identities{UINT64_MAX, UINT64_MAX};

  void serialize(auto& archive) { archive(phase, identities); }
};

struct TimedPhase {
  std::string name;                           ///< Empty for transfers outside any.
  std::array<std::vector<TimedEnd>, 2> ends;  ///< By direction.
  std::vector<double> queue_pair_bits_per_s;

  void serialize(auto& archive) { archive(name, ends[0], ends[1], queue_pair_bits_per_s); }
};

/// Takes rows whose connections and phases are in the trace.
class TimedEndPicker {
 public:
  TimedEndPicker(const trace::RankTrace& trace, const std::vector<SampleLimits>& limits);

  void add(const trace::TransferRow& row);
  void add(const trace::ShareRow& row);
  /// In the order in which the phases began.
  std::vector<TimedPhase> finish();

 private:
  /// Arrivals on one queue pair, which come strictly one after the other.
  struct Arrivals {
    std::int64_t operation = trace::unknown;
    std::int64_t last_ns = 0;
    std::int64_t bytes = 0;
    std::int64_t busy_ns = 0;
  };
  struct PhaseState {
    TimedPhase timed;
    SampleLimits limits;
    std::unordered_map<std::uint64_t, Arrivals> queue_pairs;
  };

  /// All that most rows need of their connection, in little of the cache.
  struct Connection {
    std::uint64_t pair;
    bool receives;
    /// The queue pair of its latest row.
    const PhaseState* state = nullptr;
    std::int32_t queue_pair = 0;
    Arrivals* arrivals = nullptr;
  };

  /// Null for a row that no figure counts.
  template <typename Row>
  PhaseState* state_of(const Row& row) const;
  template <typename Row>
  void follow_queue_pair(PhaseState& state, const Row& row);
  [[nodiscard]] TimedEnd end_of(const trace::TransferRow& row, std::uint64_t identity) const;

  const trace::RankTrace& trace_;
  trace::Alignment alignment_;
  std::map<trace::Text, PhaseState> states_;
  std::vector<Connection> connections_;
  std::vector<PhaseState*> in_order_;
  std::vector<PhaseState*> by_row_;  ///< For no phase, and then for each row of `phases`.
};

}  // namespace fabscope
