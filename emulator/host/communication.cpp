#include "emulator/host/communication.h"

#include <algorithm>
#include <utility>

#include "emulator/host/kernels.h"

namespace fabscope::host {

Communication::Communication(Schedule schedule, const std::vector<Route>& routes, int ranks,
                             const Memory& memory, Landing& landing, Profiler& profiler)
    : schedule_{std::move(schedule)},
      ranks_{ranks},
      memory_{memory},
      landing_{landing},
      profiler_{profiler},
      open_flows_{routes.size()} {
  states_.reserve(routes.size());
  for (const Route& route : routes) states_.push_back({route});
  std::uint64_t received_bytes = 0;
  for (const Flow& flow : schedule_.flows) {
    if (flow.sends) continue;
    unposted_receives_ += flow.hops.size();
    for (const Hop& hop : flow.hops) {
      received_bytes += hop.buffer.bytes;
      is_small_ &= hop.buffer.bytes <= Landing::slot_bytes;
    }
  }
  is_small_ &= received_bytes <= 2 * Landing::slot_bytes;
}

void Communication::precede(Communication& next) {
  if (next.is_small_) next_ = &next;
}

bool Communication::progress() {
  bool moved = false;
  // All that can go does so before anything is waited for.
  for (std::size_t i = 0; i < states_.size(); ++i) moved |= post(schedule_.flows[i], states_[i]);
  post_for_followers();
  for (std::size_t i = 0; i < states_.size(); ++i)
    moved |= progress(schedule_.flows[i], states_[i]);
  // A piece at a time and in the gaps, so that the links never wait for it.
  if ((!moved || open_flows_ == 0) && copied_ < schedule_.copies.size()) {
    const LocalCopy& piece = schedule_.copies[copied_++];
    copy(memory_.at(piece.to), memory_.at(piece.from).data());
    moved = true;
  }
  return moved;
}

bool Communication::start(const Flow& flow, FlowState& state) {
  if (state.started) return true;
  Link& link = *state.route.link;
  if (!link.connect()) return false;
  for (const int allocation : flow.allocations) link.registration(allocation);
  if (!flow.sends) link.registration(Landing::allocation);
  state.proxy_operation = profiler_.start_proxy_operation(state.route.task, flow.sends, flow.peer,
                                                          static_cast<int>(flow.hops.size()));
  return state.started = true;
}

bool Communication::progress(const Flow& flow, FlowState& state) {
  if (state.ended || !state.started) return false;
  const auto before = std::pair{state.finished, state.done};
  while (state.finished < state.posted) {
    const std::size_t count = state.route.link->take_finished();
    state.finished += count;
    // One receive per turn, so that its data goes on while it is in the cache.
    if (count == 0 || !flow.sends) break;
  }
  if (flow.sends) sends_done_ += state.finished - std::exchange(state.done, state.finished);
  while (state.done < state.finished && absorb(flow, state)) continue;
  if (state.done < flow.hops.size()) return before != std::pair{state.finished, state.done};
  profiler_.stop(state.proxy_operation);
  state.ended = true;
  --open_flows_;
  return true;
}

bool Communication::post(const Flow& flow, FlowState& state) {
  if (!start(flow, state)) return false;
  Link& link = *state.route.link;
  // A ring passes each piece on as it comes. Elsewhere nothing waits, so receives are grouped.
  const std::size_t group = schedule_.passes_on ? 1 : link.max_group();
  const std::size_t before = state.posted;
  while (state.posted < flow.hops.size()) {
    const std::size_t count = std::min(group, flow.hops.size() - state.posted);
    if (state.posted + count - state.done > pipeline_depth ||
        (flow.sends ? receives_done_ : sends_done_) < flow.hops[state.posted].needs) {
      break;
    }
    std::array<Buffer, pipeline_depth> buffers;
    for (std::size_t i = 0; i < count; ++i) buffers[i] = flow.hops[state.posted + i].buffer;
    if (!link.post({buffers.data(), count}, state.proxy_operation,
                   static_cast<int>(state.posted))) {
      break;
    }
    state.posted += count;
    if (!flow.sends) unposted_receives_ -= count;
  }
  return state.posted > before;
}

void Communication::post_for_followers() {
  // A link's receives must be posted in the order of their operations.
  if (unposted_receives_ > 0 || !next_) return;
  Communication* later = furthest_ ? furthest_->next_ : next_;
  for (; later && later->post_ahead(); later = later->next_) furthest_ = later;
  if (furthest_ != next_) next_->furthest_ = furthest_;
}

bool Communication::post_ahead() {
  for (std::size_t i = 0; unposted_receives_ > 0 && i < states_.size(); ++i) {
    const Flow& flow = schedule_.flows[i];
    FlowState& state = states_[i];
    Link& link = *state.route.link;
    for (; !flow.sends && state.posted < flow.hops.size(); ++state.posted, --unposted_receives_) {
      if (!landing_.has_room() || !link.has_room() || !start(flow, state)) return false;
      const Buffer slot = landing_.next(flow.hops[state.posted].buffer.bytes);
      if (!link.post({&slot, 1}, state.proxy_operation, static_cast<int>(state.posted))) {
        return false;
      }
      landing_.take();
      state.landed.push_back(slot);
    }
  }
  return true;
}

bool Communication::absorb(const Flow& flow, FlowState& state) {
  const Hop& hop = flow.hops[state.done];
  if (sends_done_ < hop.needs || receives_done_ < hop.follows) return false;
  const std::span<std::byte> total = memory_.at(hop.buffer);
  if (state.done < state.landed.size()) {
    std::ranges::copy(memory_.at(state.landed[state.done]), total.begin());
    landing_.give_back(state.landed[state.done]);
  }
  if (hop.addend) {
    reduce(total, memory_.at(*hop.addend).data(), schedule_.datatype, schedule_.reduction);
    if (hop.is_total && schedule_.reduction == Reduction::avg) {
      divide(total, schedule_.datatype, ranks_);
    }
  }
  ++state.done;
  ++receives_done_;
  return true;
}

}  // namespace fabscope::host
