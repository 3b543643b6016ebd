#include "tests/nccl_job/scenarios.h"

#include <map>

namespace nccl_job {
namespace {

using Groups = std::vector<Group>;

void add_alone(Groups& groups, Operation operation) {
  groups.emplace_back().push_back(std::move(operation));
}

int root_of(const Iteration& i) { return i.number % i.first.ranks(); }

template <Kind Which>
Groups collective(const Iteration& i) {
  Groups groups;
  add_alone(groups, {i.first, Which, i.bytes, Which == Kind::broadcast ? root_of(i) : -1});
  return groups;
}

/// With a step of 100 every other size is no multiple of 8, which LL has to pad.
template <std::size_t Step>
Groups alltoall(const Iteration& i) {
  const Communicator& on = i.first;
  const auto bytes = [&](std::size_t from, std::size_t to) {
    return i.bytes + Step * (from * on.ranks() + to);
  };
  Groups groups(1);
  for (int peer = 0; peer < on.ranks(); ++peer) {
    if (peer == on.rank() && i.skip_self) continue;
    groups[0].emplace_back(on, Kind::send, bytes(on.rank(), peer), peer);
    groups[0].emplace_back(on, Kind::recv, bytes(peer, on.rank()), peer);
  }
  return groups;
}

/// NCCL reorders a group, so a profiler cannot match these by their order.
Groups group(const Iteration& i) {
  Groups groups(1);
  groups[0].emplace_back(i.first, Kind::allreduce, i.bytes);
  groups[0].emplace_back(i.first, Kind::allgather, 2 * i.bytes);
  groups[0].emplace_back(i.first, Kind::allreduce, 3 * i.bytes);
  groups[0].emplace_back(i.first, Kind::reducescatter, 4 * i.bytes);
  groups[0].emplace_back(i.first, Kind::broadcast, 5 * i.bytes, root_of(i));
  return groups;
}

/// As PyTorch gathers parts of unequal size.
Groups broadcasts(const Iteration& i) {
  Groups groups(1);
  for (int root = 0; root < i.first.ranks(); ++root) {
    groups[0].emplace_back(i.first, Kind::broadcast, (root + 1) * i.bytes, root);
  }
  return groups;
}

Groups overlap(const Iteration& i) {
  Groups groups;
  add_alone(groups, {i.first, Kind::allreduce, i.bytes});
  add_alone(groups, {i.second, Kind::allreduce, 3 * i.bytes});
  add_alone(groups, {i.first, Kind::allgather, 4 * i.bytes});
  add_alone(groups, {i.second, Kind::reducescatter, 2 * i.bytes});
  return groups;
}

Groups nothing(const Iteration& /*i*/) { return {}; }

const std::map<std::string, Groups (*)(const Iteration&)>& scenarios() {
  static const std::map<std::string, Groups (*)(const Iteration&)> all{
      {"allreduce", collective<Kind::allreduce>},
      {"allgather", collective<Kind::allgather>},
      {"reducescatter", collective<Kind::reducescatter>},
      {"broadcast", collective<Kind::broadcast>},
      {"alltoall", alltoall<100>},
      {"even-alltoall", alltoall<0>},
      {"group", group},
      {"broadcasts", broadcasts},
      {"overlap", overlap},
      {"connect", nothing},
      {"fork", collective<Kind::allreduce>},
      {"long", collective<Kind::allreduce>}};
  return all;
}

}  // namespace

bool is_scenario(const std::string& name) { return scenarios().contains(name); }

std::vector<Group> groups_of(const std::string& scenario, const Iteration& iteration) {
  return scenarios().at(scenario)(iteration);
}

}  // namespace nccl_job
