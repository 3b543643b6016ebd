#pragma once

#include <string>
#include <vector>

#include "tests/nccl_job/library.h"
#include "tests/nccl_job/options.h"

namespace nccl_job {

/// An NCCL communicator, and the stream that all its operations go on.
class Communicator {
 public:
  /// All of MPI's ranks, each on the GPU of its local rank.
  explicit Communicator(bool named);
  Communicator(const Communicator& world, Split split, bool named);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] int world_rank(int rank) const { return members_.at(rank); }
  [[nodiscard]] ncclComm_t handle() const { return handle_; }
  [[nodiscard]] cudaStream_t stream() const { return stream_; }

 private:
  std::string name_;
  int rank_ = 0;
  std::vector<int> members_;
  ncclComm_t handle_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

}  // namespace nccl_job
