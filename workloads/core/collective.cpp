#include "workloads/core/collective.h"

#include <algorithm>
#include <array>
#include <stdexcept>

namespace fabscope {
namespace {

constexpr std::array<std::string_view, 5> names{"allreduce", "allgather", "reducescatter",
                                                "alltoall", "broadcast"};

}  // namespace

std::string_view name_of(Collective kind) { return names[static_cast<int>(kind)]; }

std::optional<Collective> find_collective(std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Collective>(found - names.begin());
}

double algo_factor(Collective kind, int ranks) {
  if (kind == Collective::broadcast) return 1;
  return (kind == Collective::allreduce ? 2.0 : 1.0) * (ranks - 1) / ranks;
}

Bytes size_of(const CollectiveCall& call) {
  return {std::max(call.input.bytes, call.output.bytes)};
}

void validate(const CollectiveCall& call, int ranks) {
  const auto n = static_cast<std::uint64_t>(ranks);
  const std::uint64_t in = call.input.bytes * (call.kind == Collective::allgather ? n : 1);
  const std::uint64_t out = call.output.bytes * (call.kind == Collective::reducescatter ? n : 1);
  if (in != out || in % (size_of(call.datatype) * (is_shared_out(call.kind) ? n : 1)) != 0 ||
      call.root < 0 || call.root >= ranks || (reduces(call.kind) && !is_reducible(call.datatype))) {
    throw std::logic_error{"a collective's buffers, type or root do not fit it"};
  }
}

Exchange as_exchange(const CollectiveCall& alltoall, Group group) {
  Exchange exchange{.datatype = alltoall.datatype};
  for (int distance = 1; distance <= group.size; ++distance) {
    const int to = (group.index + distance) % group.size;
    const int from = (group.index + group.size - distance) % group.size;
    exchange.sends.push_back({to, alltoall.input.part(to, group.size)});
    exchange.receives.push_back({from, alltoall.output.part(from, group.size)});
  }
  return exchange;
}

ByteRange ring_block(const CollectiveCall& call, int ranks, int block) {
  const auto index = static_cast<std::uint64_t>((block % ranks + ranks) % ranks);
  const std::uint64_t element = size_of(call.datatype);
  const std::uint64_t count = size_of(call).count / element;
  const std::uint64_t share = count / static_cast<std::uint64_t>(ranks);
  const std::uint64_t rest = count % static_cast<std::uint64_t>(ranks);
  return {(index * share + std::min(index, rest)) * element,
          (share + (index < rest ? 1 : 0)) * element};
}

Traffic flat_traffic(const CollectiveCall& call, Group group) {
  if (group.size == 1) return {};
  const std::uint64_t size = size_of(call).count;
  const auto block = [&](int distance) {
    return ring_block(call, group.size, group.index + distance).bytes;
  };
  if (call.kind == Collective::broadcast) {
    const bool is_last = (group.index + 1) % group.size == call.root;
    return {{is_last ? 0 : size}, {group.index == call.root ? 0 : size}};
  }
  // Rank i starts with block i - 1 and counts down; AllReduce stops two short of two laps.
  if (call.kind == Collective::allreduce) {
    return {{2 * size - block(0) - block(1)}, {2 * size - block(-1) - block(0)}};
  }
  return {{size - block(0)}, {size - block(0)}};
}

}  // namespace fabscope
