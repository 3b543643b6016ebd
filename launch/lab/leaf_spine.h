#pragma once

#include <map>
#include <string>
#include <vector>

#include "workloads/core/units.h"

namespace fabscope::lab {

/// What `--leaf-spine` asks for. Every leaf has one link to every spine.
struct LeafSpine {
  /// Throws InputError.
  static LeafSpine parse(const std::string& spec, int ranks, int rails = 1);

  [[nodiscard]] int leaf_of(int rank) const {
    return is_spread ? cabled(rank) % leaves : cabled(rank) / per_leaf;
  }
  [[nodiscard]] int place_on_leaf(int rank) const {
    return is_spread ? cabled(rank) / leaves : cabled(rank) % per_leaf;
  }
  /// The rank whose switch port it is plugged into: itself, unless cables are swapped.
  [[nodiscard]] int plug_of(int rank) const {
    return swapped.contains(rank) ? swapped.at(rank) : rank;
  }
  /// The NICs are cabled rail by rail. This is the turn of a rank's.
  [[nodiscard]] int cabled(int rank) const {
    return plug_of(rank) % rails * (leaves * per_leaf / rails) + plug_of(rank) / rails;
  }
  [[nodiscard]] BitRate uplink_rate(BitRate rate) const {
    return {rate.bits_per_s * per_leaf / (spines * oversubscription)};
  }
  /// Route weights, 0 to 256, that give `spine` that share of the hash values within 0.2 points.
  [[nodiscard]] std::vector<int> weights_giving(int spine, double percent) const;

  int leaves;
  int spines;
  int per_leaf;
  /// A leaf's rate toward its ranks, over that toward the spines.
  double oversubscription;
  /// NICs are dealt out to the leaves in turn, rather than filling one after the other.
  bool is_spread;
  int rails = 1;
  std::map<int, int> swapped{};
};

}  // namespace fabscope::lab
