// What `--fault` asks for. The launcher breaks the links, and a rank breaks itself.
#pragma once

#include <optional>
#include <string>

#include "workloads/core/units.h"
#include "workloads/input/options.h"

namespace fabscope {

struct Fault {
  enum class Kind : std::uint8_t {
    slow_link,
    loss,
    link_down,
    path_imbalance,
    straggler,
    slow_receiver,
    hang,
    clock_skew,
    swap,  // Of two ranks' cables, at their leaves.
    // These need the simulator's switches.
    stalled_receiver,
    ecn_off,
    low_headroom,
    wrong_priority,
    flap,
    cyclic_dependency
  };

  [[nodiscard]] bool is_in_network() const { return kind <= Kind::path_imbalance; }
  [[nodiscard]] bool needs_simulator() const { return kind > Kind::swap; }
  /// `time` counts from the start of the first measured phase, and is empty before that.
  [[nodiscard]] bool holds_at(std::optional<Seconds> time) const {
    if (!time) return !from;
    return (!from || *time >= *from) && (!until || *time < *until);
  }

  Kind kind;
  std::optional<int> rank, other_rank;
  std::optional<int> leaf;
  std::optional<int> spine;
  /// As the rank sees them, or on an uplink the leaf.
  bool tx = true;
  bool rx = true;
  std::optional<BitRate> rate;
  Seconds delay{0};
  Seconds offset{0};
  Seconds period{0};  ///< Of a flap, in which the link is down for `delay`.
  Bytes headroom{0};
  double percent = 0;
  /// Of a hang: the measured iteration from which the host enqueues no communication.
  std::optional<std::int64_t> iteration;
  std::optional<Seconds> from;
  std::optional<Seconds> until;
};

/// Throws InputError.
Fault parse_fault(const std::string& spec, int ranks);

/// Reads `key=value,key=value`. Errors start with `origin`.
Options parse_settings(std::string_view list, const std::string& origin);

}  // namespace fabscope
