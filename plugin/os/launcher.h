// The variables in which launchers tell a process its place. Of each list, the first one set
// decides: under mpirun inside a Slurm job, Slurm's count hosts.
#pragma once

#include <array>
#include <cstdlib>
#include <optional>
#include <span>

namespace fabscope::launcher {

inline constexpr std::array rank{"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"};
inline constexpr std::array local_rank{"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
                                       "MPI_LOCALRANKID", "SLURM_LOCALID"};
inline constexpr std::array size{"WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"};
/// Set only in the ranks of an MPI job, and not in the script that starts them.
inline constexpr std::array mpi_size{"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"};

struct Setting {
  const char* name;
  int value;
};

inline std::optional<Setting> first_set(std::span<const char* const> names) {
  for (const char* name : names) {
    if (const char* text = std::getenv(name))
      return Setting{name, static_cast<int>(std::strtol(text, nullptr, 10))};
  }
  return std::nullopt;
}

}  // namespace fabscope::launcher
