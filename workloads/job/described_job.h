#pragma once

#include "workloads/job/job.h"
#include "workloads/planning/topology_file.h"

namespace fabscope {

/// A job on a cluster that is only described: by the flags, then a topology file, then the
/// workload's own file.
struct DescribedJob {
  struct Place {
    int ranks;
    std::optional<std::filesystem::path> topology{};
    bool is_lab = false;
  };

  /// Throws InputError.
  DescribedJob(const std::string& workload, const Options& flags, const Place& place,
               RunReader read_run = nullptr);

  std::optional<Job> job;
  std::optional<Scenario> scenario;
  std::optional<GpuModel> gpu;  ///< Empty in the lab.
  std::vector<std::string> assumptions;
};

}  // namespace fabscope
