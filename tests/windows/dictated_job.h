// A traced job of any length, told to the real recorder with times that it makes up.
#pragma once

#include <filesystem>
#include <functional>
#include <vector>

#include "plugin/os/clock.h"

namespace fabscope::testing {

/// A ring of hosts with one rank each. An AllReduce of 1 MB takes 200 us, after 300 us of compute,
/// and is one transfer to the next rank at 100 Gbit/s. A step has 100 of them.
struct DictatedJob {
  static constexpr std::int64_t size_bytes = 1'000'000, transfer_bytes = 1'500'000;
  static constexpr std::int64_t compute_ns = 300'000, collective_ns = 200'000, wire_ns = 120'000;
  static constexpr std::int64_t calls_in_step = 100;

  struct Fault {
    enum Kind : std::uint8_t {
      late,        ///< To each call by 500 us, and so half of the time is lost.
      slow_link,   ///< Its sends take that much longer.
      stall,       ///< It is late once, by the whole length.
      checkpoint,  ///< The same, in such a phase.
    } kind;
    int rank;
    double start_s, length_s = 10;
  };

  /// `on_progress` gets how many calls have been accepted, after each.
  void record(int rank, const std::function<void(std::int64_t)>& on_progress = {}) const;
  /// Of a time since its start.
  [[nodiscard]] double unix_s(double time_s) const {
    return static_cast<double>(start_unix_ns) / 1e9 + time_s;
  }

  std::filesystem::path folder;
  int ranks = 4;
  std::int64_t calls = 0;
  std::int64_t slower = 1;  ///< All of its times are so many times as long.
  std::uint64_t keep = 1 << 30, ring_records = 1 << 17;
  bool has_transfers = true, has_kernel_times = true;
  std::vector<Fault> faults{};
  /// The others make one call more than this rank, and then wait for a minute.
  int absent_rank = -1;
  std::int64_t start_ns = monotonic_ns(), start_unix_ns = unix_ns();
};

}  // namespace fabscope::testing
