#pragma once

#include <filesystem>

#include "emulator/lab_settings.h"
#include "emulator/world.h"
#include "workloads/job/job.h"

namespace fabscope {

/// What the launcher decides, as opposed to the job.
struct LaunchSettings {
  std::filesystem::path out;
  /// Share the host's cores out among its ranks, if nothing else has.
  bool bind = false;
  LabSettings lab;
  /// By `fabscope`, which tells the user where the results are.
  bool is_launched = false;
  /// Nobody will see a single iteration's time.
  bool needs_only_means = false;
  /// Else a rank takes the GPU of its place on its host.
  std::optional<int> gpu;
};

/// Chooses the backend and the transport, runs the job on this rank, and seals its trace. All ranks
/// call it together. Returns the exit status, or throws World::Stop if the job could not start. A
/// failure after that seals this rank's trace and ends the whole job.
int run_session(World& world, const Job& job, const LaunchSettings& settings);

/// Holds until the process ends. With `speaks`, it will say where the traces are.
void seal_when_stopped(const std::filesystem::path& out, bool speaks);

/// If the handler made this command line: seals, and gives the exit status.
std::optional<int> seal_if_stopped(std::span<char* const> arguments);

}  // namespace fabscope
