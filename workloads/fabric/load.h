// What the workloads that test the fabric by itself are made of.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "workloads/core/operation.h"
#include "workloads/fabric/schema.h"

namespace fabscope::fabric {

/// Traffic that some ranks repeat, on a stream and a communicator of its own.
struct Load {
  enum class Kind : std::uint8_t {
    flow,         ///< A window of messages from the first member to the second.
    ping_pong,    ///< A message there, and then one back.
    collectives,  ///< Compute, if any, before each of them.
  };

  Kind kind;
  std::string_view label;
  std::vector<int> members;
  Bytes size;
  std::int64_t window = 1;
  std::vector<Collective> collectives{};
  Seconds compute{0};
  Seconds start{0};      ///< After the trial's.
  Seconds period{0};     ///< From one repeat's start to the next; 0 for back to back.
  bool in_step = false;  ///< It starts at a multiple of its period on the common clock.

  [[nodiscard]] Bytes bytes() const { return {size.count * static_cast<std::uint64_t>(window)}; }
  /// What each member allocates.
  [[nodiscard]] Bytes memory() const {
    return {bytes().count *
            (kind == Kind::flow ? 1 : 2 * std::max<std::size_t>(1, collectives.size()))};
  }
};

/// When loads stop: at whichever comes first. One of the two is given.
struct Length {
  std::optional<Seconds> duration;
  std::optional<std::int64_t> repeats;
};

}  // namespace fabscope::fabric
