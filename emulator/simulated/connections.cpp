#include "emulator/simulated/connections.h"

namespace fabscope::simulated {
namespace {

/// NCCL's buffer for a connection, and the most requests that the plugin has open on one.
constexpr std::int64_t window_bytes = 4 << 20;
constexpr std::size_t window_transfers = 256;
/// From a completion until polling finds it.
constexpr Time polling = 500'000;

std::int64_t ns_of(Time time) { return time >= never ? trace::unknown : (time + 500) / 1000; }

}  // namespace

Connections::Connections(const Scenario& scenario, const Cluster& cluster, int queue_pairs,
                         Events& events, const Faults& faults, const std::filesystem::path& folder)
    : nics{scenario, events, [this](int queue_pair) { on_arrival(queue_pair); }},
      cluster_{cluster},
      queue_pairs_{queue_pairs},
      events_{events},
      faults_{faults},
      ends_(cluster.ranks()),
      next_receive_(cluster.ranks()),
      transfer_rows_{folder, cluster.ranks()},
      share_rows_{folder, cluster.ranks()} {}

int Connections::connection(std::uint64_t group, int from, int to, int channel) {
  const auto [entry, is_new] =
      numbers_.try_emplace({group, from, to, channel}, connections_.size());
  if (!is_new) return entry->second;
  const int carrier = cluster_.egress(from, to).rank;
  connections_.push_back(
      {from,
       carrier,
       to,
       static_cast<int>(shares_.size()),
       nics.switches.latency(carrier, to),
       {static_cast<int>(ends_[carrier].size()), static_cast<int>(ends_[to].size())}});
  ends_[carrier].emplace_back(entry->second, true);
  ends_[to].emplace_back(entry->second, false);
  for (int i = 0; i < queue_pairs_; ++i) shares_.resize(nics.open(carrier, to) + 1);
  return entry->second;
}

void Connections::add(std::shared_ptr<Flow> flow) {
  ++flows_;
  const int number = flow->connection;
  connections_[number].waiting.push_back(std::move(flow));
  advance(number);
}

void Connections::advance(int connection) {
  clear(connections_[connection]);
  post(connections_[connection]);
}

void Connections::clear(Connection& connection) {
  while (!connection.waiting.empty() && connection.waiting.front()->receiver) {
    const std::shared_ptr<Flow>& flow = connection.waiting.front();
    const std::int64_t bytes =
        std::min(flow->transfer_bytes, flow->bytes - flow->cleared * flow->transfer_bytes);
    if (connection.open_bytes + bytes > window_bytes || connection.open.size() == window_transfers)
      return;
    // The first few were posted before the sender came.
    const Time cleared =
        std::max({flow->receiver->since, connection.last_freed, next_receive_[connection.to]});
    if (const Time pause = faults_.pause_after_receive(connection.to, bytes, cleared); pause > 0)
      next_receive_[connection.to] = cleared + pause;
    const Time room = connection.last_freed == 0 ? 0 : connection.last_freed + connection.latency;
    connection.open.push_back({flow, flow->cleared, ++connection.sequence, bytes, cleared, room});
    connection.open_bytes += bytes;
    if (++flow->cleared == flow->transfers()) connection.waiting.pop_front();
  }
}

/// NCCL splits each transfer evenly over the queue pairs.
std::int64_t Connections::share_bytes(const Transfer& transfer, int index) const {
  return (transfer.bytes + queue_pairs_ - 1 - index) / queue_pairs_;
}

void Connections::post(Connection& connection) {
  for (; connection.posted < connection.open.size(); ++connection.posted) {
    Transfer& transfer = connection.open[connection.posted];
    if (transfer.index >= std::ssize(transfer.flow->ready)) return;
    transfer.ready = std::max(transfer.flow->ready[transfer.index], transfer.room);
    transfer.posted =
        std::max({transfer.ready, transfer.cleared + connection.latency, events_.now()});
    transfer.shares_left = queue_pairs_;
    for (int i = 0; i < queue_pairs_; ++i)
      nics.post(connection.first_queue_pair + i,
                std::max<std::int64_t>(share_bytes(transfer, i), 1), transfer.posted);
  }
}

void Connections::on_arrival(int queue_pair) {
  const auto [number, index] = std::div(queue_pair, queue_pairs_);
  Connection& connection = connections_[number];
  Share& share = shares_[queue_pair];
  Transfer& transfer = connection.open[++share.sequence - connection.open.front().sequence];
  const Time now = last_arrival_ = events_.now();
  const std::int64_t bytes = share_bytes(transfer, index);
  ++share.messages;
  share.bytes += bytes;
  for (int end = 0; queue_pairs_ > 1 && end < 2; ++end) {
    const Time done = now + (end == 0 ? connection.latency : 0);
    const Flow& flow = *transfer.flow;
    share_rows_.add(end == 0 ? connection.carrier : connection.to,
                    {connection.rows[end], 0, transfer.sequence,
                     (end == 0 ? flow.sender : flow.receiver)->operation, trace::unknown,
                     queue_pair, bytes, ns_of(done + polling), ns_of(done)});
  }
  // Each queue pair keeps its order, so the oldest transfer is the first to be whole.
  if (--transfer.shares_left > 0) return;
  record(connection, transfer, now);
  const std::shared_ptr<Flow> flow = std::move(transfer.flow);
  connection.open_bytes -= transfer.bytes;
  connection.open.erase(connection.open.begin());
  --connection.posted;
  connection.last_freed = now + polling;
  flows_ -= ++flow->arrived == flow->transfers();
  flow->on_transfer(now + connection.latency + polling, now + polling);
  advance(number);
}

void Connections::record(const Connection& connection, const Transfer& transfer, Time arrival) {
  const Flow& flow = *transfer.flow;
  trace::TransferRow row{
      .bytes = transfer.bytes,
      .phase = trace::unknown,
      .device = 0,
      .queue_pair = queue_pairs_ > 1 ? trace::unknown : connection.first_queue_pair,
      .channel = trace::unknown,
      .tag = 0,
      .sequence = transfer.sequence,
      .gpu = 1};
  const auto add = [&](int rank, bool sends, Time ready, Time posted, Time done) {
    row.direction = sends ? trace::sending : trace::receiving;
    row.peer = sends ? connection.to : connection.carrier;
    row.origin = sends ? connection.origin : rank;
    row.operation = (sends ? flow.sender : flow.receiver)->operation;
    row.connection = connection.rows[sends ? 0 : 1];
    row.ready_ns = ns_of(ready);
    row.posted_ns = ns_of(posted);
    row.nic_completed_ns = ns_of(done);
    row.completed_ns = ns_of(done + polling);
    transfer_rows_.add(rank, row);
  };
  if (transfer.ready != never)
    add(connection.carrier, true, transfer.ready, transfer.posted, arrival + connection.latency);
  if (transfer.cleared != never)
    add(connection.to, false, transfer.cleared, transfer.cleared, arrival);
}

void Connections::close() {
  for (const Connection& connection : connections_) {
    for (const Transfer& transfer : connection.open) record(connection, transfer, never);
    if (!connection.open.empty() || connection.waiting.empty()) continue;
    const std::shared_ptr<Flow>& flow = connection.waiting.front();
    if (flow->ready.empty()) continue;
    record(connection,
           {flow, 0, connection.sequence + 1, std::min(flow->bytes, flow->transfer_bytes), never, 0,
            flow->ready.front()},
           never);
  }
}

std::pair<std::vector<trace::TransferRow>, std::vector<trace::ShareRow>> Connections::describe(
    int rank, trace::RankTrace& trace) const {
  for (const auto& [number, sends] : ends_[rank]) {
    const Connection& connection = connections_[number];
    std::int64_t bytes = 0;
    for (int i = connection.first_queue_pair; i < connection.first_queue_pair + queue_pairs_; ++i) {
      trace.queue_pairs.push_back({static_cast<int>(trace.connections.size()), i, i, trace::unknown,
                                   trace::unknown, shares_[i].messages, shares_[i].bytes});
      bytes += shares_[i].bytes;
    }
    trace.connections.push_back({.direction = sends ? trace::sending : trace::receiving,
                                 .peer = sends ? connection.to : connection.carrier,
                                 .device = 0,
                                 .flows = queue_pairs_,
                                 .pair = mix(number + 1),
                                 .opened_ns = 0,
                                 .timestamps = "hardware",
                                 .bytes = bytes,
                                 .gpu_bytes = bytes});
  }
  return {transfer_rows_.read(rank), share_rows_.read(rank)};
}

}  // namespace fabscope::simulated
