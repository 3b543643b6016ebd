#include "tests/nccl_job/operation.h"

#include <algorithm>
#include <array>
#include <cstdio>

namespace nccl_job {
namespace {

std::size_t count_for(Kind kind, std::size_t bytes, std::size_t ranks) {
  const std::size_t unit = kind == Kind::allgather || kind == Kind::reducescatter ? ranks : 1;
  return std::max<std::size_t>(1, bytes / sizeof(float) / unit) * unit;
}

}  // namespace

const char* name_of(Kind kind) {
  constexpr std::array names{"allreduce", "allgather", "reducescatter",
                             "broadcast", "send",      "recv"};
  return names.at(static_cast<std::size_t>(kind));
}

Operation::Operation(const Communicator& communicator, Kind kind, std::size_t bytes, int peer)
    : communicator_{&communicator},
      kind_{kind},
      peer_{peer},
      count_{count_for(kind, bytes, communicator.ranks())},
      input_{allocate(input_count())},
      output_{allocate(output_count())} {}

Operation::Buffer Operation::allocate(std::size_t count) {
  void* data = nullptr;
  if (count > 0) require(cudaMalloc(&data, count * sizeof(float)), "allocate memory");
  return Buffer{static_cast<float*>(data)};
}

std::size_t Operation::input_count() const {
  return kind_ == Kind::recv ? 0 : kind_ == Kind::allgather ? share() : count_;
}

std::size_t Operation::output_count() const {
  return kind_ == Kind::send ? 0 : kind_ == Kind::reducescatter ? share() : count_;
}

/// It depends on the size too, so that no two operations in flight hold the same data.
float Operation::value(int rank, std::size_t index) const {
  const std::uint64_t origin = communicator_->world_rank(rank);
  std::uint64_t mixed = index + (origin << 48) + (std::uint64_t{seed_} << 32) + count_ * 7919;
  mixed *= 0x9e37'79b9'7f4a'7c15;
  mixed = (mixed ^ mixed >> 29) * 0xbf58'476d'1ce4'e5b9;
  return static_cast<float>(mixed >> 54);
}

float Operation::sum(std::size_t index) const {
  float total = 0;
  for (int rank = 0; rank < communicator_->ranks(); ++rank) total += value(rank, index);
  return total;
}

float Operation::expected(std::size_t index) const {
  switch (kind_) {
    case Kind::allreduce: return sum(index);
    case Kind::allgather: return value(static_cast<int>(index / share()), index % share());
    case Kind::reducescatter: return sum(communicator_->rank() * share() + index);
    default: return value(peer_, index);
  }
}

void Operation::prepare(std::uint32_t seed) {
  seed_ = seed;
  cudaStream_t stream = communicator_->stream();
  std::vector<float> values(input_count());
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = value(communicator_->rank(), i);
  if (input_) {
    require(cudaMemcpyAsync(input_.get(), values.data(), values.size() * sizeof(float),
                            cudaMemcpyHostToDevice, stream),
            "fill a buffer");
  }
  if (output_) {
    require(cudaMemsetAsync(output_.get(), 0xff, output_count() * sizeof(float), stream),
            "spoil a buffer");
  }
  require(cudaStreamSynchronize(stream), "wait for a stream");
}

void Operation::issue() const {
  const Library& n = nccl();
  const float* in = input_.get();
  float* out = output_.get();
  ncclComm_t comm = communicator_->handle();
  cudaStream_t on = communicator_->stream();
  const auto call = [&] {
    switch (kind_) {
      case Kind::allreduce: return n.all_reduce(in, out, count_, ncclFloat, ncclSum, comm, on);
      case Kind::allgather: return n.all_gather(in, out, share(), ncclFloat, comm, on);
      case Kind::reducescatter:
        return n.reduce_scatter(in, out, share(), ncclFloat, ncclSum, comm, on);
      case Kind::broadcast: return n.broadcast(in, out, count_, ncclFloat, peer_, comm, on);
      case Kind::send: return n.send(in, count_, ncclFloat, peer_, comm, on);
      default: return n.receive(out, count_, ncclFloat, peer_, comm, on);
    }
  };
  require(call(), name_of(kind_));
}

bool Operation::is_right() const {
  std::vector<float> values(output_count());
  if (output_) {
    require(cudaMemcpyAsync(values.data(), output_.get(), values.size() * sizeof(float),
                            cudaMemcpyDeviceToHost, communicator_->stream()),
            "read a result");
  }
  require(cudaStreamSynchronize(communicator_->stream()), "wait for a stream");
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] == expected(i)) continue;
    std::fprintf(
        stderr,
        "nccl job: wrong value: %s of %zu bytes on rank %d of %s has %.9g at %zu, not %.9g\n",
        name_of(kind_), bytes(), communicator_->rank(), communicator_->name().c_str(), values[i], i,
        expected(i));
    return false;
  }
  return true;
}

}  // namespace nccl_job
