// One call of NCCL, with buffers of its own and the values that they should hold.
#pragma once

#include <cstdint>
#include <memory>

#include "tests/nccl_job/communicator.h"

namespace nccl_job {

enum class Kind { allreduce, allgather, reducescatter, broadcast, send, recv };

const char* name_of(Kind kind);

/// The elements are floats that hold small whole numbers, so that sums are exact in any order.
class Operation {
 public:
  /// `bytes` is the larger buffer's size. It is rounded down to a size that the kind allows, but
  /// not to 0. `peer` is also a broadcast's root.
  Operation(const Communicator& communicator, Kind kind, std::size_t bytes, int peer = -1);

  [[nodiscard]] const Communicator& communicator() const { return *communicator_; }
  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] std::size_t bytes() const { return count_ * sizeof(float); }
  [[nodiscard]] int peer() const { return peer_; }

  /// Fills the input and spoils the output. All ranks must give the same `seed`.
  void prepare(std::uint32_t seed);
  void issue() const;
  /// Waits for the operation, and says on standard error where its result is first wrong.
  [[nodiscard]] bool is_right() const;

 private:
  struct Free {
    void operator()(float* data) const { require(cudaFree(data), "free memory"); }
  };
  using Buffer = std::unique_ptr<float, Free>;

  static Buffer allocate(std::size_t count);
  [[nodiscard]] std::size_t share() const { return count_ / communicator_->ranks(); }
  [[nodiscard]] std::size_t input_count() const;
  [[nodiscard]] std::size_t output_count() const;
  [[nodiscard]] float value(int rank, std::size_t index) const;
  [[nodiscard]] float sum(std::size_t index) const;
  [[nodiscard]] float expected(std::size_t index) const;

  const Communicator* communicator_;
  Kind kind_;
  int peer_;
  std::size_t count_;
  std::uint32_t seed_ = 0;
  Buffer input_;
  Buffer output_;
};

}  // namespace nccl_job
