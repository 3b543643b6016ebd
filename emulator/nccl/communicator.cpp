#include "emulator/nccl/communicator.h"

#include <cstring>

#include "plugin/os/bytes.h"
#include "workloads/core/collective.h"

namespace fabscope::gpu {

static_assert(static_cast<int>(Datatype::half) == ncclFloat16 &&
              static_cast<int>(Datatype::bfloat16) == ncclBfloat16 &&
              static_cast<int>(Reduction::max) == ncclMax &&
              static_cast<int>(Reduction::avg) == ncclAvg);

Communicator::Communicator(World& world, const std::vector<int>& members, Group group,
                           AddressOf address_of)
    : group_{group}, address_of_{std::move(address_of)} {
  constexpr World::Tag tag = World::Tag::communicator;
  ncclUniqueId id{};
  if (group.index == 0) {
    require(nccl().get_unique_id(&id), "start a communicator");
  } else {
    std::memcpy(&id, world.await(tag, members[(group.index - 1) / 2]).bytes.data(), sizeof id);
  }
  // Down a binary tree. MPI moves only while it is called, and NCCL's start-up blocks.
  for (int child = 2 * group.index + 1; child < std::min(2 * group.index + 3, group.size);
       ++child) {
    world.post(members[child], tag, plugin::bytes_of(id));
  }
  world.flush(tag);
  ncclComm_t comm = nullptr;
  require(nccl().init_rank(&comm, group.size, id, group.index), "create a communicator");
  comm_.reset(comm);
}

void Communicator::Destroy::operator()(ncclComm_t comm) const noexcept { nccl().destroy(comm); }

void Communicator::enqueue(const CollectiveCall& call, cudaStream_t stream) const {
  const void* input = address_of_(call.input);
  void* output = address_of_(call.output);
  const auto type = static_cast<ncclDataType_t>(call.datatype);
  const auto op = static_cast<ncclRedOp_t>(call.reduction);
  const std::size_t count = call.output.bytes / size_of(call.datatype);
  ncclComm_t comm = comm_.get();
  // NCCL itself moves data that it does not reduce as bytes.
  switch (call.kind) {
    case Collective::allreduce:
      return require(nccl().all_reduce(input, output, count, type, op, comm, stream), "AllReduce");
    case Collective::reducescatter:
      return require(nccl().reduce_scatter(input, output, count, type, op, comm, stream),
                     "ReduceScatter");
    case Collective::allgather:
      return require(nccl().all_gather(input, output, call.input.bytes, ncclInt8, comm, stream),
                     "AllGather");
    case Collective::broadcast:
      return require(
          nccl().broadcast(input, output, call.input.bytes, ncclInt8, call.root, comm, stream),
          "Broadcast");
    case Collective::alltoall: return enqueue(as_exchange(call, group_), stream);
  }
}

void Communicator::enqueue(const Exchange& exchange, cudaStream_t stream) const {
  require(nccl().group_start(), "start a group");
  for (const auto& [peer, buffer] : exchange.sends) {
    require(nccl().send(address_of_(buffer), buffer.bytes, ncclInt8, peer, comm_.get(), stream),
            "send");
  }
  for (const auto& [peer, buffer] : exchange.receives) {
    require(nccl().receive(address_of_(buffer), buffer.bytes, ncclInt8, peer, comm_.get(), stream),
            "receive");
  }
  require(nccl().group_end(), "launch sends and receives");
}

void Communicator::require_health() const {
  ncclResult_t state = ncclSuccess;
  require(nccl().async_error(comm_.get(), &state), "report its state");
  require(state, "go on");
}

}  // namespace fabscope::gpu
