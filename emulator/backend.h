// What a rank runs on: NCCL or the host backend, which memory, which transport and which port.
#pragma once

#include "emulator/host/memory_space.h"
#include "emulator/host/net.h"
#include "emulator/nccl/nccl_rank.h"
#include "emulator/session.h"

namespace fabscope {

class Backend {
 public:
  /// Takes a GPU, if the job has a use for one and every rank gets its own. All ranks make one
  /// together.
  Backend(World& world, const Job& job, const LaunchSettings& settings, LoadedPlugin& plugin);

  /// Opens the transport, sees that the rails reach each other, and says what was chosen. All
  /// ranks call it together. Nothing has been recorded if it throws World::Stop.
  void connect(const std::string& host_name);

  /// Writes the choices into the trace.
  void describe() const;
  std::unique_ptr<EmulatedRank> make_rank(const RankSetup& setup);

  /// The one that holds the buffers.
  [[nodiscard]] const std::optional<Gpu>& gpu() const { return gpu_; }
  [[nodiscard]] bool uses_nccl() const { return gpu_ && job_.backend != "host"; }
  /// The job's, with the rails that the ranks have taken.
  [[nodiscard]] const Cluster& cluster() const { return cluster_; }

 private:
  void choose_gpu(const LaunchSettings& settings);
  /// If any rank has a reason, all do without GPUs, or all stop.
  void drop_gpus_unless_all_can(const std::string& reason);
  void open_transport();
  void open_net();
  void say_ports() const;

  World& world_;
  const Job& job_;
  LoadedPlugin& plugin_;
  Cluster cluster_;
  std::optional<Gpu> gpu_;
  std::string why_no_gpu_;
  std::string transport_;
  std::optional<host::Net> net_;
  std::unique_ptr<host::MemorySpace> space_;
};

}  // namespace fabscope
