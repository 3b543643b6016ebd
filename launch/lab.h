#pragma once

#include <string>
#include <vector>

#include "plugin/descriptor.h"
#include "workloads/units.h"

namespace fabscope {

/// Moves this process, which must have one thread, into a new network namespace with only loopback
/// up. Without the right to do so it first becomes root in a user namespace. Throws InputError if
/// the machine allows neither.
void isolate_network();

/// A network namespace per rank, each joined to one bridge by a link that is shaped in both
/// directions. This process moves into the bridge's namespace. The namespaces have no names: they
/// go with the last process that holds them, however it ends, so nothing is left to clean up.
class Lab {
 public:
  static constexpr int max_ranks = 256;
  /// What the token bucket lets through at once. A smaller one costs throughput.
  static constexpr Bytes burst{256 << 10};

  Lab(int ranks, BitRate rate);

  /// A file for `setns` per rank, good while this object lives.
  [[nodiscard]] std::vector<std::string> namespaces() const;

 private:
  std::vector<Descriptor> namespaces_;
};

}  // namespace fabscope
