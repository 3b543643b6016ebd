#include "workloads/planning/predicted_carrier.h"

namespace fabscope {

/// Of two that share a link evenly, each is delayed by the time of the one that has less to do.
Seconds PredictedCarrier::Port::pass(Seconds now, Seconds time,
                                     const std::shared_ptr<Running>& collective) {
  if (time <= Seconds{0}) return now;
  const Seconds queued = std::max(Seconds{0}, free_of_messages - now);
  Seconds end = now + time + (collective ? std::min(queued, time) : queued);
  std::erase_if(collectives, [&](const Use& use) { return use.until <= now; });
  for (auto& [other, until] : collectives) {
    const Seconds delay = std::min(until - now, time);
    end += delay;
    until += delay;
    other->end = std::max(other->end, until + other->latency);
  }
  if (collective) {
    collectives.push_back({collective, end});
  } else {
    free_of_messages = end;
  }
  return end;
}

void PredictedCarrier::enter(const std::shared_ptr<CollectiveInstance>& instance, int /*member*/,
                             const Started& operation) {
  entered_[instance.get()].push_back(operation);
  if (instance->awaited > 0) return;
  const Prediction& alone = instance->prediction;
  const Seconds now = agenda.now();
  const auto running = std::make_shared<Running>(
      Running{std::move(entered_.extract(instance.get()).mapped()), alone.latency, now});
  has_true_times_ &= cluster_.hardware.line_rate || instance->layout.shape().hosts == 1;
  for (const Started& member : running->members) {
    Ports& gpu = gpus_[member.rank];
    const Seconds nic = alone.nic * member.slowdown;
    const Seconds through =
        std::max({gpu.nic_out.pass(now, nic, running), gpu.nic_in.pass(now, nic, running),
                  gpu.nvlink_out.pass(now, alone.nvlink, running),
                  gpu.nvlink_in.pass(now, alone.nvlink, running)});
    running->end = std::max(running->end, through + alone.latency);
  }
  finish_when_due(running);
}

void PredictedCarrier::finish_when_due(const std::shared_ptr<Running>& running) {
  agenda.add(running->end, -1, {}, [this, running] {
    if (running->end > agenda.now()) return finish_when_due(running);
    for (Started& member : running->members) agenda.finish_part(member, running->end);
  });
}

Seconds PredictedCarrier::pass_on_nvlink(const MatchedMessage& message, Seconds now) {
  if (message.from == message.to || message.size.count == 0) return now;
  const Prediction alone =
      predict_messages({.on_nvlink = static_cast<double>(message.size.count)}, cluster_.hardware);
  return alone.latency + std::max(gpus_[message.from].nvlink_out.pass(now, alone.nvlink),
                                  gpus_[message.to].nvlink_in.pass(now, alone.nvlink));
}

void PredictedCarrier::carry(const MatchedMessage& message) {
  const auto& [group, from, to, size, sender, receiver, hosts] = message;
  const Seconds now = agenda.now();
  Seconds end;
  if (cluster_.hosts()[from] == cluster_.hosts()[to]) {
    end = pass_on_nvlink(message, now);
  } else {
    has_true_times_ &= cluster_.hardware.line_rate.has_value();
    const auto bytes = static_cast<double>(size.count);
    const Prediction shared = predict_messages({bytes}, cluster_.hardware);
    const Prediction alone = predict_messages({bytes, 0, bytes, hosts}, cluster_.hardware);
    const Seconds time = shared.nic * (sender ? sender : receiver)->slowdown;
    end = shared.latency +
          std::max({now + alone.nic, gpus_[cluster_.egress(from, to).rank].nic_out.pass(now, time),
                    gpus_[to].nic_in.pass(now, time)});
  }
  if (sender) agenda.finish_part(*sender, end);
  if (receiver) agenda.finish_part(*receiver, end);
}

}  // namespace fabscope
