#include "emulator/simulated/collective_flows.h"

namespace fabscope::simulated {
namespace {

/// Of one block, how many transfers a ring has under way.
constexpr std::int64_t ring_window = 4;
constexpr Seconds nvlink_step{2e-6};
/// For NCCL's proxy to hand what has come to the GPU, and to send what that has made of it.
constexpr Seconds turnaround{8e-6};
constexpr int ring_channel = 1, first_tree_channel = 2;

}  // namespace

CollectiveFlows::CollectiveFlows(std::shared_ptr<CollectiveInstance> instance,
                                 Connections& connections, Agenda& agenda)
    : instance_{std::move(instance)},
      layout_{instance_->layout},
      connections_{connections},
      agenda_{agenda},
      is_direct_{instance_->prediction.algorithm == Algorithm::direct && layout_.shape().hosts > 1},
      crossing_{to_time(turnaround + (layout_.shape().max_local - 1) * nvlink_step)},
      parties_(is_direct_ ? layout_.shape().ranks : layout_.shape().hosts),
      incoming_(layout_.shape().ranks),
      operations_(layout_.shape().ranks) {
  for (int member = 0; member < layout_.shape().ranks; ++member)
    parties_[party_of(member)].members.push_back(member);
}

int CollectiveFlows::party_of(int member) const {
  return is_direct_ ? member : layout_.host_of(member);
}

void CollectiveFlows::connect() {
  const int ranks = layout_.shape().ranks;
  const std::int64_t size = count_of(size_of(instance_->call));
  if (size == 0) return;
  if (!is_direct_)
    return instance_->prediction.algorithm == Algorithm::ring ? add_rings() : add_trees();
  for (int distance = 1; distance < ranks; ++distance) {
    for (int from = 0; from < ranks; ++from) {
      const int to = (from + distance) % ranks;
      if (layout_.host_of(from) != layout_.host_of(to))
        add_edge(from, to, size / ranks, max_transfer_bytes, 0);
    }
  }
}

int CollectiveFlows::add_edge(int from, int to, std::int64_t bytes, std::int64_t transfer_bytes,
                              int channel) {
  const auto number = static_cast<int>(edges_.size());
  const auto members = layout_.members();
  const auto flow = std::make_shared<Flow>(
      Flow{connections_.connection(instance_->group, members[from], members[to], channel), bytes,
           std::clamp<std::int64_t>(transfer_bytes, 1, max_transfer_bytes)});
  edges_.push_back({from, to, flow, flow, flow->transfers()});
  parties_[party_of(from)].edges.push_back(number);
  ++parties_[party_of(from)].open;
  ++parties_[party_of(to)].open;
  incoming_[to].push_back(number);
  return number;
}

/// Until one of its ends has come, the two may still have earlier messages for the connection.
void CollectiveFlows::queue(int edge) {
  if (!edges_[edge].unqueued) return;
  edges_[edge].unqueued->on_transfer = [self = shared_from_this(), edge](Time at_sender,
                                                                         Time at_receiver) {
    self->on_transfer(edge, at_sender, at_receiver);
  };
  connections_.add(std::move(edges_[edge].unqueued));
}

void CollectiveFlows::feed(int source, int edge) {
  edges_[edge].sources.push_back(source);
  edges_[source].fed.push_back(edge);
}

/// A host sends its own members' blocks first, and then those that it has received.
void CollectiveFlows::add_rings() {
  const CollectiveCall& call = instance_->call;
  const GroupShape& shape = layout_.shape();
  const bool is_chain = call.kind == Collective::broadcast;
  const std::int64_t block =
      divide_up(count_of(size_of(call)), std::int64_t{shape.rails} * (is_chain ? 1 : shape.ranks));
  std::map<std::pair<int, int>, int> into;  // By ring and host.
  for (int member = 0; member < shape.ranks; ++member) {
    for (const auto& hop :
         layout_.hops(member, Contribution::of(call, Algorithm::ring, {0, shape.ranks, member}))) {
      if (hop.bytes == 0) continue;
      into[{layout_.ring_of(member), layout_.host_of(hop.to)}] =
          add_edge(member, hop.to, count_of({hop.bytes}), block, ring_channel);
    }
  }
  for (int number = 0; number < std::ssize(edges_); ++number) {
    Edge& edge = edges_[number];
    const int host = layout_.host_of(edge.from);
    const auto source = into.find({layout_.ring_of(edge.from), host});
    if (source == into.end() || (is_chain && host == layout_.host_of(call.root))) continue;
    if (!is_chain)
      edge.lead = std::ssize(layout_.on_host(host)) *
                  std::min(ring_window, divide_up(block, max_transfer_bytes));
    feed(source->second, number);
  }
}

/// Sums go up once all children's have come, and down as they come from above.
void CollectiveFlows::add_trees() {
  const Contribution each{Algorithm::tree, std::nullopt, size_of(instance_->call).count};
  const GroupShape& shape = layout_.shape();
  // Smaller transfers fill the tree sooner.
  const std::int64_t transfer_bytes =
      std::max<std::int64_t>(count_of({each.bytes}) / shape.rails / 64, 32 << 10);
  std::vector<GroupLayout::Hop> hops;
  std::set<std::pair<int, int>> with_parent;  // A member and a tree.
  for (int member = 0; member < shape.ranks; ++member) {
    for (const auto& hop : layout_.hops(member, each)) {
      if (hop.bytes == 0) continue;
      add_edge(member, hop.to, count_of({hop.bytes}), transfer_bytes,
               first_tree_channel + hop.tree);
      hops.push_back(hop);
      if (hop.is_upward) with_parent.emplace(member, hop.tree);
    }
  }
  for (int number = 0; number < std::ssize(edges_); ++number) {
    const int from = edges_[number].from;
    const bool needs_children =
        hops[number].is_upward || !with_parent.contains({from, hops[number].tree});
    for (const int source : incoming_[from]) {
      if (hops[source].tree == hops[number].tree && hops[source].is_upward == needs_children)
        feed(source, number);
    }
  }
}

void CollectiveFlows::enter(int member, const Started& operation) {
  if (instance_->awaited + 1 == layout_.shape().ranks) connect();
  operations_[member] = operation;
  const Time now = to_time(operation.start);
  for (const int edge : incoming_[member]) {
    queue(edge);
    const auto flow = edges_[edge].flow.lock();
    flow->receiver = {operation.ticket.operation, now};
    connections_.advance(flow->connection);
  }
  Party& party = parties_[party_of(member)];
  if (++party.entered < party.members.size()) return;
  party.start = now;
  for (const int edge : party.edges) {
    queue(edge);
    const Started& sender = operations_[edges_[edge].from];
    edges_[edge].flow.lock()->sender = {sender.ticket.operation, to_time(sender.start)};
    supply(edge, now);
  }
  const Prediction& alone = instance_->prediction;
  finish_part(party, now + to_time(layout_.shape().hosts == 1 ? alone.time() : alone.nvlink));
}

void CollectiveFlows::supply(int edge, Time time) {
  const Edge& own = edges_[edge];
  const Party& party = parties_[party_of(own.from)];
  const auto flow = own.flow.lock();
  if (!flow || party.entered < party.members.size()) return;
  std::int64_t allowed = own.transfers;
  for (const int source : own.sources) {
    if (edges_[source].arrived < edges_[source].transfers)
      allowed = std::min(allowed, edges_[source].arrived + own.lead);
  }
  // NVLink brings the data no faster than its own rate.
  const Time pace = is_direct_ ? 0 : to_time(instance_->prediction.nvlink) / own.transfers;
  for (auto next = std::ssize(flow->ready); next < allowed; ++next)
    flow->ready.push_back(std::max(time, party.start + next * pace));
  connections_.advance(flow->connection);
}

void CollectiveFlows::on_transfer(int edge, Time at_sender, Time at_receiver) {
  Edge& own = edges_[edge];
  ++own.arrived;
  for (const int next : own.fed) supply(next, at_receiver + crossing_);
  if (own.arrived < own.transfers) return;
  finish_part(parties_[party_of(own.from)], at_sender);
  finish_part(parties_[party_of(own.to)], at_receiver + (is_direct_ ? 0 : crossing_));
}

void CollectiveFlows::finish_part(Party& party, Time time) {
  party.end = std::max(party.end, time);
  if (--party.open > 0) return;
  for (const int member : party.members)
    agenda_.finish_part(operations_[member], to_seconds(party.end));
}

}  // namespace fabscope::simulated
