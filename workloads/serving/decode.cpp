#include <algorithm>
#include <numeric>
#include <set>

#include "workloads/serving/batch.h"
#include "workloads/serving/schema.h"
#include "workloads/serving/workers.h"

namespace fabscope::serving {
namespace {

/// For each prefill instance: the one under way, and the next.
constexpr std::size_t max_posted = 2;

class Decoder {
 public:
  Decoder(Rank& rank, const Service& service, KvLinks& links, const Instance& instance)
      : rank_{rank},
        service_{service},
        links_{links},
        instance_{instance},
        stream_{rank.stream("compute")},
        batch_{service},
        follows_{(instance.ep || instance.tp) && links.place() > 0} {
    for (const int request : service.by_decode[links.instance()]) {
      to_receive_ += !links.own_shares(request).empty();
      if (links.place() > 0) continue;
      for (const Share& share : service.shares(request)) lacking_[request].insert(share.to);
    }
  }

  Task run() {
    while (true) {
      while (const auto note = rank_.take_note()) read(*note);
      Wake wake{.on_note = true};
      receive(wake);
      if (step_ && rank_.test(*step_)) step_.reset();
      if (!step_ && !batch_.is_empty()) lead_step();
      if (step_) wake.any_of.push_back(*step_);
      if (to_receive_ == 0 && lacking_.empty() && batch_.is_empty() && !follows_) break;
      co_await rank_.wait(wake);
    }
    if (links_.place() == 0) tell_others({static_cast<std::int64_t>(Says::stop)});
  }

 private:
  struct Inbox {
    std::deque<int> announced;
    std::deque<std::pair<int, Ticket>> posted;
  };

  [[nodiscard]] int rank_at(int place) const {
    return service_.settings.decode.rank(links_.instance(), place);
  }

  void read(const Note& note) {
    const std::span values = std::span{note.values}.subspan(1);
    switch (static_cast<Says>(note.values.front())) {
      case Says::cache_is_coming:
        return inboxes_[note.from].announced.push_back(static_cast<int>(values[0]));
      case Says::cache_is_here:
        return on_arrival(static_cast<int>(values[0]), note.from - rank_at(0));
      case Says::step: enqueue_step(from_ns(values[0]), values.subspan(1), {}); return;
      case Says::stop: follows_ = false;
    }
  }

  void receive(Wake& wake) {
    for (auto& [sender, inbox] : inboxes_) {
      for (; !inbox.posted.empty() && rank_.test(inbox.posted.front().second);
           inbox.posted.pop_front()) {
        --to_receive_;
        const int request = inbox.posted.front().first;
        if (links_.place() == 0) {
          on_arrival(request, 0);
        } else {
          rank_.post_note(rank_at(0), {static_cast<std::int64_t>(Says::cache_is_here), request});
        }
      }
      for (; !inbox.announced.empty() && inbox.posted.size() < max_posted;
           inbox.announced.pop_front()) {
        inbox.posted.emplace_back(inbox.announced.front(), post(inbox.announced.front()));
      }
      if (!inbox.posted.empty()) wake.any_of.push_back(inbox.posted.front().second);
    }
  }

  Ticket post(int request) {
    const Phase phase = rank_.phase(service_.phase, request);
    const std::vector<Share> shares = links_.own_shares(request);
    Ticket last;
    for (int piece = 0; piece < links_.pieces(request); ++piece)
      last = links_.transfer(request, shares, piece, std::nullopt).value_or(last);
    rank_.mark({mark::kv_end, request, 0, last});
    return last;
  }

  void on_arrival(int request, int place) {
    lacking_[request].erase(place);
    if (!lacking_[request].empty()) return;
    lacking_.erase(request);
    if (!rank_.is_outline() || service_.is_short_enough_to_plan()) batch_.add(request);
  }

  void tell_others(const std::vector<std::int64_t>& values) {
    for (int place = 1; (instance_.ep || instance_.tp) && place < service_.settings.decode.tp;
         ++place)
      rank_.post_note(rank_at(place), values);
  }

  void lead_step() {
    const Batch::Step step = batch_.next_step();
    std::vector<std::int64_t> values{static_cast<std::int64_t>(Says::step), to_ns(step.time)};
    values.insert(values.end(), step.tokens.begin(), step.tokens.end());
    tell_others(values);
    step_ = enqueue_step(step.time, step.tokens, step.marks);
  }

  /// An iteration is a step, or if it has traffic one of its layers.
  Ticket enqueue_step(Seconds time, std::span<const std::int64_t> tokens,
                      const std::vector<Mark>& marks) {
    const std::int64_t layers = instance_.ep   ? service_.settings.moe_layers
                                : instance_.tp ? std::ssize(service_.settings.model.layers)
                                               : 1;
    const Bytes activations =
        service_.activation_bytes(std::accumulate(tokens.begin(), tokens.end(), std::int64_t{0}));
    time += instance_.allreduce_time(rank_, activations);
    if (instance_.outlined) {
      const Bytes dispatched{service_.dispatch_bytes(std::ranges::max(tokens)).count *
                             tokens.size()};
      time += 2 * service_.settings.moe_layers *
              rank_.predicted_time(*instance_.outlined, Collective::alltoall, dispatched);
    }
    Ticket last;
    for (std::int64_t layer = 1; layer <= layers; ++layer) {
      const Phase phase = rank_.phase(service_.phase, iterations_++);
      if (instance_.ep) exchange_tokens(true, tokens);
      last = rank_.compute(stream_, time / layers);
      if (instance_.ep) last = exchange_tokens(false, tokens);
      last = instance_.allreduce(rank_, stream_, activations, layer - 1, layers).value_or(last);
      if (layer < layers) continue;
      for (Mark mark : marks) {
        mark.operation = last;
        rank_.mark(mark);
      }
    }
    return last;
  }

  /// Each rank's tokens spread evenly over all.
  Ticket exchange_tokens(bool dispatches, std::span<const std::int64_t> tokens) {
    const Group group = *instance_.ep;
    Exchange exchange{dispatches ? "dispatch" : "combine", Datatype::bfloat16};
    const auto add = [&](std::vector<Message>& messages, Buffer buffer, int peer, bool are_own) {
      const Bytes size = service_.dispatch_bytes(tokens[are_own ? group.index : peer]);
      if (size.count > 0)
        messages.push_back({peer, buffer.part(peer, group.size).slice(0, size.count)});
    };
    for (int distance = 1; distance < group.size; ++distance) {
      add(exchange.sends, instance_.input, (group.index + distance) % group.size, dispatches);
      add(exchange.receives, instance_.output, (group.index + group.size - distance) % group.size,
          !dispatches);
    }
    return rank_.exchange(group, stream_, std::move(exchange));
  }

  Rank& rank_;
  const Service& service_;
  KvLinks& links_;
  const Instance& instance_;
  Stream stream_;
  std::map<int, Inbox> inboxes_;  ///< By who announces to it.
  std::int64_t to_receive_ = 0;
  std::int64_t iterations_ = 0;

  // The instance's first rank leads the steps, and the others follow if they have traffic.
  Batch batch_;
  std::map<int, std::set<int>> lacking_;  ///< By request, the ranks that still wait for its cache.
  std::optional<Ticket> step_;
  bool follows_;
};

}  // namespace

Task decode(Rank& rank, const Service& service, KvLinks& links, const Instance& instance) {
  Decoder decoder{rank, service, links, instance};
  co_await decoder.run();
}

}  // namespace fabscope::serving
