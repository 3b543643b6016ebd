// How a test puts a job's ranks on the double. Link with `cuda_double_launch`.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fabscope::cuda_double {

/// Sends and receives have no LL128, and use Simple in its place.
enum class Protocol {
  simple,
  ll,
  ll128,
  by_size,  ///< NCCL chooses among the three, as it does by default.
};

/// What joins the GPUs of a host.
enum class Links {
  pci,  ///< NCCL goes through the host's shared memory.
  nvlink,
  pxn,    ///< NVLink, and the NIC is beside GPU 0, so the other ranks send through its process.
  rails,  ///< NVSwitch, and beside each GPU the NIC of its rail in the lab.
};

enum class Algorithm {
  ring,
  tree,  ///< For AllReduce. The others have no tree, and stay on the ring.
};

/// Ranks fill the hosts in order, one on each GPU.
struct Cluster {
  int hosts = 2;
  int gpus_per_host = 1;
  Protocol protocol = Protocol::simple;
  Links links = Links::pci;
  Algorithm algorithm = Algorithm::ring;

  [[nodiscard]] int ranks() const { return hosts * gpus_per_host; }
};

/// The library under test: FABSCOPE_TEST_NCCL, or else the one that the build found.
struct Nccl {
  std::string path;
  int version;  ///< As `ncclGetVersion` gives it: 22809 is 2.28.9.
  int net_abi;  ///< The newest that both it and the plugin know, or 0. Likewise below.
  int profiler_abi;

  /// Why the double can only connect and tear down with it; empty if it plays every `Cluster`.
  [[nodiscard]] std::optional<std::string> why_no_kernel() const;
};

/// Throws if the library cannot be loaded.
const Nccl& chosen_nccl();

/// The ranks' variables, each as NAME=value. They choose no plugin.
std::vector<std::string> environment(const Cluster& cluster);

/// The same as arguments of mpirun, each after a -x.
std::vector<std::string> mpirun_exports(const Cluster& cluster);

/// mpirun and all its arguments, for this machine's loopback. The program comes next.
std::vector<std::string> mpirun(const Cluster& cluster);

}  // namespace fabscope::cuda_double
