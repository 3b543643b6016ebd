#pragma once

#include "analysis/render/whole_file.h"
#include "analysis/trace/rank_trace.h"
#include "analysis/trace/simulated_clock.h"
#include "emulator/simulated/nics.h"
#include "emulator/simulated/spill.h"

namespace fabscope::simulated {

/// As in the lab: port2 leads to rank 2, up1 to spine or core 1, and down0 to leaf or spine 0.
std::string port_toward(const std::string& peer, bool is_upward);

/// Reads the NICs' counters for the traces, and the switches' into switch-counters.csv.
class Counters {
 public:
  /// `expected` is about how long the run will take.
  Counters(const Scenario& scenario, const Nics& nics, const std::filesystem::path& folder,
           Seconds expected);

  [[nodiscard]] Time next_reading() const { return next_reading_; }
  void read(Time now);
  void read_at_barrier(Time now);
  void finish(Time now);

  /// Adds the rank's readings, and their rises in its phases.
  void describe(int rank, trace::RankTrace& trace) const;

 private:
  struct Reading {
    std::int64_t time_ns;
    std::array<std::uint64_t, 20> values;
  };

  void read_nics(Time now);
  void read_switches(Time now);

  const Scenario& scenario_;
  const Nics& nics_;
  Spill<Reading> readings_;
  WholeFile switch_file_;
  std::vector<std::int64_t> barriers_ns_;
  Time interval_;
  Time next_reading_ = 0;
  std::int64_t count_ = 0;
  std::int64_t switch_stride_;  ///< The switches of a large fabric are read less often.
  std::int64_t last_switch_us_ = -1;
};

}  // namespace fabscope::simulated
