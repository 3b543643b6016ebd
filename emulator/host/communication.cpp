#include "emulator/host/communication.h"

#include <algorithm>
#include <utility>

namespace fabscope::host {
namespace {

/// Small transfers need more in flight to fill a fast link, up to what any plugin must take.
std::size_t depth_for(const Hop& hop) {
  constexpr std::uint64_t small_bytes = 64 << 10;
  return hop.buffer.bytes <= small_bytes ? abi::max_requests : pipeline_depth;
}

}  // namespace

Communication::Communication(Schedule schedule, const std::vector<Route>& routes, int ranks,
                             const Memory& memory, Profiler& profiler)
    : schedule_{std::move(schedule)},
      ranks_{ranks},
      memory_{memory},
      profiler_{profiler},
      open_flows_{routes.size()} {
  states_.reserve(routes.size());
  for (const Route& route : routes) states_.push_back({route.link, {route.task}});
}

bool Communication::progress() {
  bool moved = false;
  // All that can go does so before anything is waited for.
  for (std::size_t i = 0; i < states_.size(); ++i) moved |= post(schedule_.flows[i], states_[i]);
  for (std::size_t i = 0; i < states_.size(); ++i)
    moved |= progress(schedule_.flows[i], states_[i]);
  // A piece at a time and in the gaps, so that the links never wait for it.
  if ((!moved || open_flows_ == 0) && copied_ < schedule_.copies.size()) {
    const LocalCopy& piece = schedule_.copies[copied_++];
    memory_.space.copy(memory_.at(piece.to), memory_.at(piece.from).data());
    moved = true;
  }
  return moved;
}

bool Communication::start(const Flow& flow, FlowState& state) {
  if (state.started) return true;
  Link& link = *state.link;
  if (!link.connect()) return false;
  for (const int allocation : flow.allocations) link.prepare(allocation);
  state.events.proxy_operation =
      profiler_.start_proxy_operation(state.events.task, schedule_.channel, flow.sends, flow.peer,
                                      static_cast<int>(flow.hops.size()));
  return state.started = true;
}

bool Communication::progress(const Flow& flow, FlowState& state) {
  if (state.ended || !state.started) return false;
  const auto before = std::pair{state.finished, state.done};
  while (state.finished < state.posted) {
    const std::size_t count = state.link->take_finished();
    state.finished += count;
    // One receive per turn, so that its data goes on while it is in the cache.
    if (count == 0 || !flow.sends) break;
  }
  if (flow.sends) sends_done_ += state.finished - std::exchange(state.done, state.finished);
  while (state.done < state.finished && absorb(flow, state)) continue;
  if (state.done < flow.hops.size()) return before != std::pair{state.finished, state.done};
  profiler_.stop(state.events.proxy_operation);
  state.ended = true;
  --open_flows_;
  return true;
}

bool Communication::post(const Flow& flow, FlowState& state) {
  if (!start(flow, state)) return false;
  Link& link = *state.link;
  // A ring passes each piece on as it comes. Elsewhere nothing waits, so receives are grouped.
  const std::size_t group = schedule_.passes_on ? 1 : link.max_group();
  const std::size_t before = state.posted;
  while (state.posted < flow.hops.size()) {
    const std::size_t count = std::min(group, flow.hops.size() - state.posted);
    if (state.posted + count - state.done > depth_for(flow.hops[state.posted]) ||
        (flow.sends ? receives_done_ : sends_done_) < flow.hops[state.posted].needs) {
      break;
    }
    std::array<Buffer, pipeline_depth> buffers;
    for (std::size_t i = 0; i < count; ++i) buffers[i] = flow.hops[state.posted + i].buffer;
    if (!link.post({buffers.data(), count}, state.events, static_cast<int>(state.posted))) {
      break;
    }
    state.posted += count;
  }
  return state.posted > before;
}

bool Communication::absorb(const Flow& flow, FlowState& state) {
  const Hop& hop = flow.hops[state.done];
  if (sends_done_ < hop.needs || receives_done_ < hop.follows) return false;
  if (hop.addend) {
    const std::span<std::byte> total = memory_.at(hop.buffer);
    memory_.space.reduce(total, memory_.at(*hop.addend).data(), schedule_.datatype,
                         schedule_.reduction);
    if (hop.is_total && schedule_.reduction == Reduction::avg) {
      memory_.space.divide(total, schedule_.datatype, ranks_);
    }
  }
  ++state.done;
  ++receives_done_;
  return true;
}

}  // namespace fabscope::host
