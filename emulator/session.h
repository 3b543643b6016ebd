#pragma once

#include <filesystem>

#include "emulator/world.h"
#include "workloads/job/job.h"

namespace fabscope {

/// What the launcher decides, as opposed to the job.
struct LaunchSettings {
  std::filesystem::path out;
  /// Share the host's cores out among its ranks, if nothing else has.
  bool bind = false;
  /// In the lab: each rank's network namespace, and the shaper's burst.
  std::vector<std::string> lab_namespaces;
  std::uint64_t lab_burst_bytes = 0;
  /// And what is to go wrong, with where to say that measuring has begun.
  std::vector<std::string> lab_faults;
  std::string lab_start_pipe;
  /// Each rank's place in the lab, if the job has only some of them.
  std::vector<int> lab_ranks;
  /// By `fabscope`, which tells the user where the results are.
  bool is_launched = false;
  /// Else a rank takes the GPU of its place on its host.
  std::optional<int> gpu;
};

/// Chooses the backend and the transport, runs the job on this rank, and seals its trace. All ranks
/// call it together. Returns the exit status, or throws World::Stop if the job could not start. A
/// failure after that seals this rank's trace and ends the whole job.
int run_session(World& world, const Job& job, const LaunchSettings& settings);

}  // namespace fabscope
