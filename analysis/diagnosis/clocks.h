#pragma once

#include "analysis/diagnosis/places.h"

namespace fabscope::causes {

/// Says whose times can be compared, and finds the clocks that are wrong.
class Clocks {
 public:
  void add_rank(int rank, const trace::RankTrace& trace);

  /// What both ends saw of a transfer, on the common clock.
  struct Sighting {
    int sender, receiver;
    std::int64_t sent_from_ns, sent_by_ns;          ///< The send's posting and completion.
    std::int64_t received_from_ns, received_by_ns;  ///< The receive's.
    /// From the arrival's stamp to the acknowledgement's, if there are both.
    std::optional<std::int64_t> return_ns;
  };
  void add(const Sighting& sighting);
  /// Call once, after the last sighting. A wrong clock can then be compared with no other.
  void finish();

  /// Onto the common clock. Where hosts are not aligned, that goes by their wall clocks, which is
  /// close enough to choose the same windows but not to time a transfer.
  [[nodiscard]] std::int64_t shift_ns(int rank) const { return clocks_.at(rank).shift_ns; }
  [[nodiscard]] bool are_comparable(int rank, int other) const {
    return clocks_.at(rank).group == clocks_.at(other).group;
  }
  /// The most that two comparable clocks differ by.
  [[nodiscard]] std::int64_t error_ns(int rank, int other) const {
    return clocks_.at(rank).error_ns + clocks_.at(other).error_ns;
  }
  [[nodiscard]] std::vector<Finding> findings(const Places& places) const;
  /// The most that a clock was seen to have put a time out.
  [[nodiscard]] Seconds worst_skew() const { return from_ns(worst_skew_ns_); }

 private:
  struct Clock {
    std::int64_t shift_ns = 0;
    std::int64_t error_ns = 0;
    int group = 0;
    /// How far its wall clock is ahead of its own claim to rank 0's time.
    std::optional<std::int64_t> wall_ns;
    std::string summary, evidence;  ///< If it is wrong.
    std::optional<int> or_peer;
  };
  struct Flow {
    std::vector<std::int64_t> returns_ns;
    std::vector<std::int64_t>
        causality_violations_ns;  ///< By how much the sender seems to be ahead.
  };
  struct Suspicion {
    std::set<int> peers;
    std::int64_t transfers = 0;
    std::int64_t ahead_ns = 0;
  };

  void check_alignments(int rank, const trace::RankTrace& trace);
  void check_wall_clocks();
  [[nodiscard]] std::int64_t tolerance_ns(int rank, int other) const;
  [[nodiscard]] std::map<int, Suspicion> suspicions() const;
  [[nodiscard]] bool returns_agree(int rank, std::int64_t ahead_ns) const;

  std::map<int, Clock> clocks_;
  std::map<std::string, int> hosts_;
  std::optional<std::int64_t> zero_unix_ns_;
  std::int64_t worst_skew_ns_ = 0;
  bool sends_wait_for_cts_ = true;
  bool ptp_was_disproved_ = false;
  std::map<std::pair<int, int>, Flow> flows_;
};

}  // namespace fabscope::causes
