// The pretended host that this process is on.
#pragma once

#include <string>

namespace fabscope::cuda_double {

inline constexpr int first_pci_bus = 0x70;

struct Machine {
  int ranks_per_host;
  int gpus;         ///< How many the process sees.
  bool nvlink;      ///< Between every two of them.
  bool gpu_direct;  ///< The NIC sits beside GPU 0, and reads and writes GPU memory.
  bool rails;       ///< Each GPU has such a NIC, and NVLink goes through a switch.
};

/// From the CUDA_DOUBLE_* variables.
const Machine& machine();

std::string pci_address(int gpu);

/// Sets the variables that put NCCL on that host, and keep it to what the double can play.
void settle_nccl(int rank);

}  // namespace fabscope::cuda_double
