#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>

#include "workloads/core/cluster.h"
#include "workloads/core/common_options.h"
#include "workloads/core/rank.h"
#include "workloads/input/options.h"

namespace fabscope {

struct RecordedJob;
/// Reads a fabscope run's folder, which takes HDF5. Throws InputError.
using RunReader = RecordedJob (*)(const std::filesystem::path& folder);

/// What a workload is made from. Its constructor reads every option that it takes, and refuses
/// those that cannot work.
struct WorkloadInput {
  std::string workload;
  std::string name;  ///< For its phases.
  const Options& options;
  const Cluster& cluster;  ///< It outlives the workload.
  RunReader read_run = nullptr;
  int ranks = cluster.ranks();
};

/// Ranks that do the same as others, each in its own groups. A plan runs one of each kind, and
/// each kind has equally many.
struct Symmetry {
  std::vector<int> stand_ins;  ///< By rank.
  /// The members of a rank's group of that name, in which its stand-in has `index`.
  std::function<std::vector<int>(int rank, std::string_view group, int index)> members;
  /// An outline runs one iteration for this many, which are all alike.
  std::int64_t repeats = 1;
};

class Workload {
 public:
  virtual ~Workload() = default;

  /// Throws InputError if it cannot run with the ranks on these hosts, which only a launch shows.
  virtual void require_placement(std::span<const int> /*hosts*/) const {}
  /// Whether it measures messages between ranks, which NCCL would send one at a time over a few
  /// channels. It then drives the net plugin itself.
  [[nodiscard]] virtual bool is_point_to_point() const { return false; }
  virtual Task run(Rank& rank) const = 0;
  /// The most that any rank allocates at once.
  [[nodiscard]] virtual Bytes memory_per_rank() const = 0;
  /// The least that the real job would keep in its fullest GPU, if the workload knows.
  [[nodiscard]] virtual std::optional<Bytes> gpu_memory() const { return std::nullopt; }
  /// If it sends for a set time, which a plan cannot follow: about how much.
  struct Timetable {
    Seconds length;
    double busy_links;  ///< At line rate.
  };
  [[nodiscard]] virtual std::optional<Timetable> timetable() const { return std::nullopt; }
  /// For a workload that takes --scale.
  [[nodiscard]] virtual std::optional<double> scale() const { return std::nullopt; }
  [[nodiscard]] virtual std::optional<Symmetry> symmetry(std::span<const int> /*hosts*/) const {
    return std::nullopt;
  }
  /// An object with `phase`, `workload`, and a `summary` for people if the table does not say all.
  [[nodiscard]] virtual nlohmann::ordered_json describe() const = 0;
};

/// A workload as the registry, `--help` and the reference page know it.
struct WorkloadSpec {
  std::string_view name;
  std::string_view summary;
  /// It sees these, and those of the whole job.
  OptionSpecs options;
  std::unique_ptr<Workload> (*make)(const WorkloadInput& input);
};

using WorkloadSpecs = std::vector<WorkloadSpec>;

template <std::derived_from<Workload> Kind>
std::unique_ptr<Workload> make(const WorkloadInput& input) {
  return std::make_unique<Kind>(input);
}

}  // namespace fabscope
