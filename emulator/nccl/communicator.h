#pragma once

#include <functional>

#include "emulator/nccl/library.h"
#include "emulator/world.h"
#include "workloads/core/operation.h"

namespace fabscope::gpu {

/// A group's NCCL communicator.
class Communicator {
 public:
  using AddressOf = std::function<void*(Buffer)>;

  /// All members call this together. `members` are world ranks.
  Communicator(World& world, const std::vector<int>& members, Group group, AddressOf address_of);

  void enqueue(const CollectiveCall& call, cudaStream_t stream) const;
  void enqueue(const Exchange& exchange, cudaStream_t stream) const;

  /// Throws if NCCL's proxy has failed, which its kernels would wait out for ever.
  void require_health() const;

 private:
  struct Destroy {
    void operator()(ncclComm_t comm) const noexcept;
  };

  Group group_;
  AddressOf address_of_;
  std::unique_ptr<ncclComm, Destroy> comm_;
};

}  // namespace fabscope::gpu
