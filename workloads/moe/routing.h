// Which experts each token goes to, and on which ranks they are. It depends on the settings alone,
// so every rank, backend and plan gets the same.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "workloads/core/random.h"
#include "workloads/core/tokens.h"

namespace fabscope::moe {

struct RoutingSettings {
  /// The `routing` object of the workload's description, both ways.
  static RoutingSettings from_json(const nlohmann::json& object);
  [[nodiscard]] nlohmann::ordered_json to_json() const;
  /// How many routings to draw, up to `most`. Every rank draws the whole group's before it starts.
  [[nodiscard]] int affordable(std::int64_t most) const;

  std::string policy = "uniform";
  int ranks = 1;  ///< Of one expert-parallel group. All groups route alike.
  int experts = 1;
  int top_k = 1;
  int tokens = 1;  ///< Per rank.
  double skew = 0;
  double aux_weight = 0;
  double capacity_factor = 0;  ///< 0 for no limit.
  int groups = 1;
  int top_groups = 1;
  std::vector<int> experts_per_rank{};  ///< Empty for an even placement.
  int redundant_experts = 0;
  std::int64_t seed = 1;
  int routings = 1;  ///< Layer i takes routing i % routings.
};

/// One rank's tokens in one routing, with `width` places each. An unused one holds `no_choice`.
struct Choices {
  std::uint32_t width;
  std::vector<std::int32_t> experts;
  std::vector<std::int32_t> ranks;  ///< In the group.
};

class Routing {
 public:
  explicit Routing(RoutingSettings settings);

  [[nodiscard]] const RoutingSettings& settings() const { return settings_; }
  [[nodiscard]] Choices choices(int routing, int source) const;
  /// The most tokens that one rank may send to one expert.
  [[nodiscard]] int capacity() const;
  /// The ranks that hold each expert.
  [[nodiscard]] const std::vector<std::vector<int>>& holders() const { return holders_; }

 private:
  void place_experts(const std::vector<double>& popularity);
  [[nodiscard]] Choices by_tokens(Random& random) const;
  [[nodiscard]] Choices by_experts(Random& random) const;

  RoutingSettings settings_;
  std::vector<std::uint64_t>
      starts_;  ///< Each expert's stretch of a line, as long as it is popular.
  std::vector<std::vector<int>> holders_;
};

}  // namespace fabscope::moe
