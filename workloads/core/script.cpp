#include "workloads/core/script.h"

#include <algorithm>
#include <set>

#include "workloads/core/collective.h"
#include "workloads/core/sweep_steps.h"

namespace fabscope {
namespace {

/// Enough that a stream never waits for the host, and few enough that CUDA's queues never block it.
constexpr std::size_t actions_ahead = 64;

std::uint64_t total(const std::vector<Action::Part>& parts) {
  std::uint64_t bytes = 0;
  for (const Action::Part& part : parts) bytes += part.size.count;
  return bytes;
}

/// Each stream's input and output.
std::vector<std::array<std::uint64_t, 2>> buffer_sizes(const Script& script) {
  std::vector<std::array<std::uint64_t, 2>> sizes(script.streams.size());
  for (const Action& action : script.actions) {
    auto& [input, output] = sizes[action.stream];
    if (const auto* call = std::get_if<Action::Call>(&action.work)) {
      input = std::max(input, call->size.count);
      output = std::max(output, call->size.count);
    } else if (const auto* messages = std::get_if<Action::Messages>(&action.work)) {
      input = std::max(input, total(messages->sends));
      output = std::max(output, total(messages->receives));
    }
  }
  return sizes;
}

std::vector<Message> lay_out(const std::vector<Action::Part>& parts, Buffer buffer) {
  std::vector<Message> messages;
  messages.reserve(parts.size());
  for (std::uint64_t offset = 0; const auto& [peer, size] : parts) {
    messages.push_back({peer, buffer.slice(offset, size.count)});
    offset += size.count;
  }
  return messages;
}

/// The other end of a message one way may wait for something that this rank has yet to enqueue.
bool may_be_awaited(const Action& action) {
  const auto* messages = std::get_if<Action::Messages>(&action.work);
  return !messages || (!messages->sends.empty() && !messages->receives.empty());
}

class Performance final : public Trial {
 public:
  Performance(Rank& rank, const Script& script, const std::string& phase)
      : rank_{rank}, script_{script}, phase_{phase}, tickets_(script.actions.size()) {
    for (const auto& [name, members] : script.groups) {
      groups_.push_back(members.empty() ? rank.world() : rank.group(name, members));
    }
    for (std::size_t stream = 0; const auto& [input, output] : buffer_sizes(script)) {
      buffers_.push_back(
          {rank.stream(script.streams[stream++]), rank.allocate({input}), rank.allocate({output})});
    }
  }

 private:
  struct StreamBuffers {
    Stream stream;
    Allocation input, output;
  };

  /// NCCL holds the host until a connection stands, so all ranks go through the groups in order.
  void set_up(bool /*checks*/) override {
    struct Use {
      std::set<std::pair<Collective, int>> calls;  ///< With their streams.
      std::map<int, int> sends, receives;          ///< A stream for each peer.
    };
    std::vector<Use> uses(groups_.size());
    for (const Action& action : script_.actions) {
      if (const auto* call = std::get_if<Action::Call>(&action.work)) {
        uses[action.group].calls.emplace(call->kind, action.stream);
      } else if (const auto* messages = std::get_if<Action::Messages>(&action.work)) {
        for (const auto& part : messages->sends)
          uses[action.group].sends[part.peer] = action.stream;
        for (const auto& part : messages->receives)
          uses[action.group].receives[part.peer] = action.stream;
      }
    }
    const Stream stream = rank_.stream(script_.streams.front());
    for (std::size_t group = 0; group < uses.size(); ++group) {
      const auto input = [&](int buffers) { return buffers_[buffers].input.buffer().slice(0, 0); };
      const auto output = [&](int buffers) {
        return buffers_[buffers].output.buffer().slice(0, 0);
      };
      std::optional<Collective> last;
      for (const auto& [kind, buffers] : uses[group].calls) {
        if (std::exchange(last, kind) == kind) continue;
        rank_.collective(groups_[group], stream,
                         {kind, Datatype::uint8, input(buffers), output(buffers)});
      }
      Exchange exchange{"connect", Datatype::uint8};
      for (const auto& [peer, buffers] : uses[group].sends)
        exchange.sends.push_back({peer, input(buffers)});
      for (const auto& [peer, buffers] : uses[group].receives)
        exchange.receives.push_back({peer, output(buffers)});
      if (exchange.sends.empty() && exchange.receives.empty()) continue;
      rank_.exchange(groups_[group], stream, std::move(exchange));
    }
  }

  Task iterate(PhaseKind kind, std::int64_t passes) override {
    const std::vector<Action>& actions = script_.actions;
    const std::string label = phase_ + (kind == PhaseKind::warmup ? ", warm-up" : "");
    std::int64_t done = 0;
    const auto show = [&] {
      rank_.show_progress(label, ++done, passes * awaited_per_pass_, "operations");
    };
    for (std::int64_t pass = 0; pass < passes; ++pass) {
      for (std::size_t next = 0; next < actions.size();) {
        const int iteration = actions[next].iteration;
        const Phase phase = rank_.phase(phase_, pass * script_.iterations + iteration, kind);
        for (; next < actions.size() && actions[next].iteration == iteration; ++next) {
          tickets_[next] = enqueue(actions[next]);
          const auto oldest = hold_back(actions[next], tickets_[next]);
          if (!oldest) continue;
          co_await rank_.wait(*oldest);
          show();
        }
      }
    }
    for (; !in_flight_.empty(); in_flight_.pop_front()) {
      co_await rank_.wait(in_flight_.front());
      show();
    }
  }

  /// What to wait for before enqueueing more.
  std::optional<Ticket> hold_back(const Action& action, Ticket ticket) {
    if (!may_be_awaited(action)) return std::nullopt;
    in_flight_.push_back(ticket);
    if (in_flight_.size() <= actions_ahead) return std::nullopt;
    const Ticket oldest = in_flight_.front();
    in_flight_.pop_front();
    return oldest;
  }

  Ticket enqueue(const Action& action) {
    const StreamBuffers& buffers = buffers_[action.stream];
    const On on =
        action.after < 0 ? On{buffers.stream} : On{buffers.stream, tickets_[action.after]};
    if (const auto* compute = std::get_if<Compute>(&action.work))
      return rank_.compute(on, compute->duration);
    const Group group = groups_[action.group];
    if (const auto* call = std::get_if<Action::Call>(&action.work)) {
      return rank_.collective(
          group, on,
          call_at(point_of(*call), group, buffers.input.buffer(), buffers.output.buffer()));
    }
    return rank_.exchange(group, on, exchange_of(action));
  }

  static SweepPoint point_of(const Action::Call& call) {
    return {call.kind, call.size, call.datatype, Reduction::sum, call.root};
  }

  [[nodiscard]] Exchange exchange_of(const Action& action) const {
    const auto& messages = std::get<Action::Messages>(action.work);
    const StreamBuffers& buffers = buffers_[action.stream];
    return {messages.label, messages.datatype, lay_out(messages.sends, buffers.input.buffer()),
            lay_out(messages.receives, buffers.output.buffer())};
  }

  Task check(std::uint64_t round) override {
    std::set<std::tuple<int, Collective, Datatype, std::uint64_t, int>> checked;
    for (std::size_t i = 0; i < script_.actions.size(); ++i) {
      const Action& action = script_.actions[i];
      if (action.group < 0) continue;
      const auto* call = std::get_if<Action::Call>(&action.work);
      if (call &&
          !checked.emplace(action.group, call->kind, call->datatype, call->size.count, call->root)
               .second) {
        continue;
      }
      const StreamBuffers& buffers = buffers_[action.stream];
      const SweepPlace place{rank_,
                             groups_[action.group],
                             buffers.stream,
                             buffers.input.buffer(),
                             buffers.output.buffer(),
                             Seconds{0}};
      const auto step = call ? make_sweep_step(place, point_of(*call))
                             : make_exchange_step(place, exchange_of(action));
      fill(rank_, buffers.stream, step->inputs(round));
      spoil(rank_, buffers.stream, step->outputs(round));
      const Ticket ticket = step->enqueue();
      for (const Content& output : step->outputs(round)) {
        rank_.check(buffers.stream, tickets_[i], output.buffer, output.pattern);
      }
      if (const auto oldest = hold_back(action, ticket)) co_await rank_.wait(*oldest);
    }
  }

  Rank& rank_;
  const Script& script_;
  const std::string& phase_;
  std::vector<Group> groups_;
  std::vector<StreamBuffers> buffers_;
  std::vector<Ticket> tickets_;  ///< Of the latest pass.
  std::deque<Ticket> in_flight_;
  std::int64_t awaited_per_pass_ = std::ranges::count_if(script_.actions, may_be_awaited);
};

}  // namespace

int Script::add(Action action) {
  actions.push_back(std::move(action));
  return static_cast<int>(actions.size()) - 1;
}

int Script::stream(const std::string& name) {
  const auto place = std::ranges::find(streams, name) - streams.begin();
  if (place == std::ssize(streams)) streams.push_back(name);
  return static_cast<int>(place);
}

Bytes Script::memory() const {
  Bytes sum{0};
  for (const auto& [input, output] : buffer_sizes(*this)) sum.count += input + output;
  return sum;
}

std::uint64_t size_unit(Collective kind, Datatype datatype, int ranks) {
  return size_of(datatype) * (is_shared_out(kind) ? ranks : 1);
}

Task perform(Rank& rank, const Script& script, const Repeats& repeats, const std::string& phase) {
  Performance performance{rank, script, phase};
  co_await performance.run(rank, repeats);
}

}  // namespace fabscope
