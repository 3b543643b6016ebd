#include "emulator/host/communication.h"

#include <algorithm>
#include <utility>

#include "emulator/host/kernels.h"

namespace fabscope::host {

Communication::Communication(Schedule schedule, const std::vector<Route>& routes, int ranks,
                             const Memory& memory, Profiler& profiler)
    : schedule_{std::move(schedule)},
      ranks_{ranks},
      memory_{memory},
      profiler_{profiler},
      open_flows_{routes.size()} {
  states_.reserve(routes.size());
  for (const Route& route : routes) states_.push_back({route});
}

bool Communication::progress() {
  bool moved = false;
  for (std::size_t index = 0; index < states_.size(); ++index) moved |= progress(index);
  // A piece at a time and in the gaps, so that the links never wait for it.
  if (!moved && copied_ < schedule_.copies.size()) {
    const LocalCopy& piece = schedule_.copies[copied_++];
    copy(memory_.at(piece.to), memory_.at(piece.from).data());
    moved = true;
  }
  return moved;
}

bool Communication::progress(std::size_t index) {
  const Flow& flow = schedule_.flows[index];
  FlowState& state = states_[index];
  Link& link = *state.route.link;
  if (state.ended || !link.connect()) return false;
  if (!std::exchange(state.started, true)) {
    for (const int allocation : flow.allocations) link.registration(allocation);
    state.proxy_operation = profiler_.start_proxy_operation(state.route.task, flow.sends, flow.peer,
                                                            static_cast<int>(flow.hops.size()));
  }

  bool moved = post(index);
  // One receive per turn, so that its data goes on while it is in the cache.
  while (const std::size_t finished = link.take_finished()) {
    for (std::size_t i = 0; i < finished; ++i) absorb(flow.hops[state.done++]);
    moved = true;
    if (!flow.sends) break;
  }
  if (state.done < flow.hops.size()) return moved;
  profiler_.stop(state.proxy_operation);
  state.ended = true;
  --open_flows_;
  return true;
}

bool Communication::post(std::size_t index) {
  const Flow& flow = schedule_.flows[index];
  FlowState& state = states_[index];
  Link& link = *state.route.link;
  // A ring passes each piece on as it comes. Elsewhere nothing waits, so receives are grouped.
  const std::size_t group = schedule_.passes_on ? 1 : link.max_group();
  const std::size_t before = state.posted;
  while (state.posted < flow.hops.size()) {
    const std::size_t count = std::min(group, flow.hops.size() - state.posted);
    if (state.posted + count - state.done > pipeline_depth ||
        (schedule_.passes_on && states_[1 - index].done < flow.hops[state.posted].needs)) {
      break;
    }
    std::array<Buffer, pipeline_depth> buffers;
    for (std::size_t i = 0; i < count; ++i) buffers[i] = flow.hops[state.posted + i].buffer;
    if (!link.post({buffers.data(), count}, state.proxy_operation,
                   static_cast<int>(state.posted))) {
      break;
    }
    state.posted += count;
  }
  return state.posted > before;
}

void Communication::absorb(const Hop& hop) const {
  if (!hop.addend) return;
  const std::span<std::byte> total = memory_.at(hop.buffer);
  reduce(total, memory_.at(*hop.addend).data(), schedule_.datatype, schedule_.reduction);
  if (hop.is_total && schedule_.reduction == Reduction::avg) {
    divide(total, schedule_.datatype, ranks_);
  }
}

}  // namespace fabscope::host
