#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "workloads/job/options.h"
#include "workloads/rank.h"

namespace fabscope {

/// What a workload is made from. Its constructor reads every option that it takes, and refuses
/// those that cannot work.
struct WorkloadInput {
  std::string name;  ///< For its phases.
  const Options& options;
  int ranks;
};

class Workload {
 public:
  virtual ~Workload() = default;

  /// Throws InputError if it cannot run with the ranks on these hosts, which only a launch shows.
  virtual void require_placement(std::span<const int> /*hosts*/) const {}
  virtual Task run(Rank& rank) const = 0;
  /// The most that any rank allocates at once.
  [[nodiscard]] virtual Bytes memory_per_rank() const = 0;
  /// An object with `phase`, `workload`, and a `summary` for people if the table does not say all.
  [[nodiscard]] virtual nlohmann::ordered_json describe() const = 0;
};

}  // namespace fabscope
