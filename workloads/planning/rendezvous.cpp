#include "workloads/planning/rendezvous.h"

#include <fmt/format.h>

#include <stdexcept>

namespace fabscope {

const Prediction& Rendezvous::prediction(Collective kind, Bytes size) {
  const auto [entry, is_new] = predictions_.try_emplace({kind, size.count});
  if (is_new) entry->second = predict(kind, size, layout_.shape(), cluster_.hardware);
  return entry->second;
}

void Rendezvous::enter(std::int64_t sequence, int member, const CollectiveCall& call,
                       const Started& operation) {
  std::shared_ptr<CollectiveInstance>& instance = instances_[sequence];
  if (!instance) {
    instance = std::make_shared<CollectiveInstance>(
        CollectiveInstance{key_, layout_, call, prediction(call.kind, size_of(call)), running_});
  }
  const auto identity = [](const CollectiveCall& each) {
    return std::tuple{each.kind, each.datatype, each.reduction, each.root, size_of(each).count};
  };
  if (identity(instance->call) != identity(call))
    throw std::logic_error{"the members of a group call different collectives"};
  --instance->awaited;
  carrier_.enter(instance, member, operation);
  if (instance->awaited == 0) instances_.erase(sequence);
}

void Rendezvous::post(int from, int to, bool is_send, Bytes size,
                      const std::shared_ptr<Started>& operation) {
  auto& [ends, first] = queues_[std::int64_t{from} * cluster_.ranks() + to];
  if (ends.empty() || ends[first].is_send == is_send)
    return ends.push_back({is_send, size, operation});
  End other = std::move(ends[first]);
  if (++first == ends.size()) {
    ends.clear();
    first = 0;
  }
  if (other.size.count != size.count) {
    throw std::logic_error{
        fmt::format("a message from rank {} to {} has two sizes at its two ends", from, to)};
  }
  MatchedMessage message{
      key_, from, to, size, operation, std::move(other.operation), layout_.shape().hosts};
  if (!is_send) std::swap(message.sender, message.receiver);
  carrier_.carry(message);
}

bool Rendezvous::abandon() {
  bool any = false;
  for (const auto& [pair, queue] : queues_) {
    for (const auto& [is_send, size, operation] : std::span{queue.ends}.subspan(queue.first)) {
      any = true;
      carrier_.abandon({key_, static_cast<int>(pair / cluster_.ranks()),
                        static_cast<int>(pair % cluster_.ranks()), size,
                        is_send ? operation : nullptr, is_send ? nullptr : operation});
    }
  }
  return any;
}

}  // namespace fabscope
