#pragma once

#include <atomic>
#include <tuple>
#include <vector>

#include "emulator/fault.h"
#include "plugin/record/spool_format.h"
#include "workloads/core/rank.h"

namespace fabscope {

/// The faults that one rank of the lab acts out. None of them is recorded, only what they cause.
/// Times are on this host's monotonic clock.
class RankFaults {
 public:
  /// What may hold an operation up. Whether it does is decided when its turn comes, since the
  /// host enqueues far ahead.
  struct Hold {
    bool straggles = false;
    bool may_hang = false;

    explicit operator bool() const { return straggles || may_hang; }
  };

  /// Keeps those of `specs` that are this rank's. When the first measured phase begins, the time is
  /// written to `start_pipe`, if that is named.
  RankFaults(const std::vector<std::string>& specs, int rank, int ranks, std::string start_pipe);

  void begin_phase(PhaseKind kind, int section, std::int64_t iteration);
  void end_phase() { is_in_iteration_ = false; }

  /// For each operation, as it is enqueued.
  Hold hold_of(const Operation& operation);
  /// When an operation may go on whose turn came at `now_ns`. Any thread may ask.
  [[nodiscard]] std::int64_t release_ns(Hold hold, std::int64_t now_ns) const;
  /// Whether the host must not enqueue this operation now.
  [[nodiscard]] bool stops_host(const Operation& operation, std::int64_t now_ns) const;

  /// Whether receives may be posted now. `count_receives` says that they were.
  [[nodiscard]] bool may_receive() const;
  void count_receives(std::span<const Buffer> buffers);

  /// How far the rank's clock is off, without its alignment knowing.
  [[nodiscard]] std::int64_t skew_ns(std::int64_t at_ns) const;
  /// The times, in order, at which that changes.
  [[nodiscard]] std::vector<std::int64_t> skew_steps_ns() const;

 private:
  [[nodiscard]] bool holds(const Fault& fault, Fault::Kind kind, std::int64_t at_ns) const;
  [[nodiscard]] bool has(Fault::Kind kind) const;

  std::vector<Fault> faults_;
  std::string start_pipe_;
  std::atomic<std::int64_t> start_ns_ = spool::unknown;
  using Iteration = std::tuple<PhaseKind, int, std::int64_t>;
  Iteration current_;
  std::optional<Iteration> last_delayed_;
  bool is_in_iteration_ = false;
  std::int64_t next_receive_ns_ = 0;
};

}  // namespace fabscope
