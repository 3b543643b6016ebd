#pragma once

#include <netinet/in.h>

#include <thread>

#include "emulator/clock_links.h"
#include "emulator/rank_faults.h"
#include "emulator/world.h"
#include "plugin/record/spool_format.h"
#include "workloads/core/units.h"

namespace fabscope {

/// Records this rank's clock against rank 0's: at the start, at the end, and in between on a thread
/// of its own, since MPI moves only when the rank's thread calls it. All ranks make one together.
/// It goes by the NICs' timestamps where there are any, and else by round trips over MPI and UDP.
class ClockKeeper {
 public:
  /// With `ptp_error` the wall clocks are trusted to agree that closely, unless the first round
  /// trips prove otherwise.
  ClockKeeper(World& world, const LoadedPlugin& plugin, std::optional<Seconds> ptp_error,
              const RankFaults& faults);

  [[nodiscard]] std::int64_t first_offset_ns() const { return first_.offset_ns; }

  /// All ranks call it together.
  void finish();

 private:
  /// Where rank 0 answers datagrams that hold the token.
  struct Service {
    sockaddr_in6 address;
    std::uint64_t token;
  };

  void record(spool::Clock alignment) const;
  void trust_ptp(Seconds error);
  [[nodiscard]] spool::Clock by_wall_clock() const;
  bool start_links();
  std::optional<spool::Clock> align_by_links();
  void follow_links(const std::stop_token& stop) const;
  void start_round_trips();
  void follow(const std::stop_token& stop, const Service& service) const;

  World& world_;
  const LoadedPlugin& plugin_;
  const RankFaults& faults_;
  spool::Clock first_;
  std::optional<std::int64_t> ptp_error_ns_;
  std::int64_t rank_0_zero_unix_ns_ = 0;
  std::unique_ptr<ClockLinks> links_;
  std::jthread thread_;
};

/// Measures this rank's clock against rank 0's. All ranks call it together.
///
/// Ranks on one kernel and time namespace share a clock, so one of them measures for all, and
/// those that share rank 0's have no error. Rank 0 read its clock somewhere within a round trip,
/// so half of the shortest round trip bounds the error, however uneven the two directions are.
spool::Clock align_clock(World& world);

}  // namespace fabscope
