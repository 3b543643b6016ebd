#include "workloads/moe/layers.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "workloads/moe/schema.h"

namespace fabscope::moe {
namespace {

enum Part : std::uint8_t {
  tokens,
  result,
  choices,
  slots,
  counts,
  packed,
  dispatched,
  computed,
  returned,
  relayed,   ///< By the other ranks of the node.
  gathered,  ///< From them.
  parts
};

/// How many slots a rank sends from, or receives into.
std::uint64_t slots_of(const Layers& layers, const Load& load, int own, bool sent) {
  const TokenShape& shape = layers.shape;
  if (shape.slots_per_rank > 0) return std::uint64_t{1} * shape.slots_per_rank * shape.ranks;
  return sent ? load.sent[own] : load.received[own];
}

std::array<std::uint64_t, parts> buffer_sizes(const Layers& layers, int own) {
  const TokenShape& shape = layers.shape;
  std::uint64_t sent = 0, received = 0, table = 0, passed = 0;
  for (const Load& load : layers.loads) {
    std::uint64_t in = 0, out = 0;
    for (int peer = 0; peer < shape.ranks; ++peer) {
      in += load.forwarded(peer, own);
      out += load.forwarded(own, peer);
    }
    passed = std::max({passed, in, out});
    sent = std::max(sent, slots_of(layers, load, own, true));
    received = std::max(received, slots_of(layers, load, own, false));
    table = std::max(table, sizeof(std::int32_t) * shape.tokens * load.width);
  }
  std::array<std::uint64_t, parts> sizes{};
  sizes[tokens] = sizes[result] = shape.tokens * shape.plain_bytes();
  sizes[choices] = table * layers.loads.size();
  sizes[slots] = table;
  sizes[counts] = 2 * sizeof(std::int32_t) * shape.ranks;
  sizes[packed] = sent * shape.record_bytes();
  sizes[dispatched] = received * shape.record_bytes();
  sizes[computed] = shape.fp8 ? received * shape.plain_bytes() : 0;
  sizes[returned] = sent * shape.plain_bytes();
  sizes[relayed] = sizes[gathered] = passed * std::max(shape.record_bytes(), shape.plain_bytes());
  return sizes;
}

/// The experts give each token back as it came, so the combined tokens must equal the input.
class LayerTrial final : public Trial {
 public:
  LayerTrial(Rank& rank, Group group, const Layers& layers, const Repeats& repeats,
             const std::string& phase)
      : rank_{rank},
        group_{group},
        layers_{layers},
        repeats_{repeats},
        phase_{phase},
        stream_{rank.stream("main")} {
    for (const std::uint64_t size : buffer_sizes(layers, group.index))
      memory_.push_back(rank.allocate({size}));
    for (int routing = 0; rank.has_data() && routing < routings(); ++routing) {
      tables_.push_back(layers.routing.choices(routing, group.index));
    }
  }

 private:
  [[nodiscard]] int routings() const { return static_cast<int>(layers_.loads.size()); }
  [[nodiscard]] bool is_padded() const { return layers_.shape.slots_per_rank > 0; }
  [[nodiscard]] Buffer at(Part part) const { return memory_[part].buffer(); }

  /// Small whole numbers, which FP8 holds exactly.
  [[nodiscard]] Content values(Part part, std::uint64_t key) const {
    return {at(part),
            {.kind = Pattern::Kind::contribution,
             .datatype = Datatype::bfloat16,
             .key = key << 20 | static_cast<std::uint64_t>(group_.index)}};
  }

  void set_up(bool /*checks*/) override {
    for (int routing = 0; routing < std::ssize(tables_); ++routing) {
      const auto data = std::as_bytes(std::span{tables_[routing].ranks});
      rank_.upload(stream_, {at(choices).part(routing, routings()).slice(0, data.size()), data});
    }
    fill(rank_, stream_, {values(tokens, 0)});
    const auto connect = [&](Part from, Part to) {
      rank_.collective(
          group_, stream_,
          {Collective::alltoall, Datatype::uint8, at(from).slice(0, 0), at(to).slice(0, 0)});
    };
    connect(packed, dispatched);
    connect(layers_.shape.fp8 ? computed : dispatched, returned);
    connect(counts, counts);
  }

  Task iterate(PhaseKind kind, std::int64_t count) override {
    if (layers_.is_low_latency && !layers_.overlaps) {
      co_await launch_graphs(kind);
      co_return;
    }
    computed_.reset();
    for (std::int64_t layer = 0; layer < count; ++layer) {
      const Phase phase = rank_.phase(phase_, layer, kind);
      const int routing = static_cast<int>(layer % routings());
      // The host cannot size its messages before it has the counts.
      const Ticket prepared = prepare(routing);
      co_await rank_.wait(prepared);
      last_ = send_and_return(routing);
      if (kind == PhaseKind::measured) rank_.show_progress(phase_, layer + 1, count, "layers");
    }
  }

  /// A graph holds a layer for each routing, and a second one the layers that are left over. The
  /// warm-up captures both.
  Task launch_graphs(PhaseKind kind) {
    const std::int64_t total = repeats_.iterations;
    const std::int64_t count =
        kind == PhaseKind::measured ? total : routings() + total % routings();
    for (std::int64_t first = 0; first < count; first += routings()) {
      const auto layers = static_cast<int>(std::min<std::int64_t>(routings(), count - first));
      rank_.launch(graphs_[layers < routings()], [&] {
        for (int routing = 0; routing < layers; ++routing) {
          const Phase phase = rank_.phase(phase_, first + routing, kind);
          prepare(routing);
          last_ = send_and_return(routing);
        }
      });
      co_await rank_.wait_for_all();
      if (kind == PhaseKind::measured) rank_.show_progress(phase_, first + layers, count, "layers");
    }
  }

  [[nodiscard]] TokenShape shape_of(int routing) const {
    TokenShape shape = layers_.shape;
    shape.own = group_.index;
    shape.width = tables_.empty() ? 0 : tables_[routing].width;
    return shape;
  }

  /// Routes and packs. Returns the exchange of counts, or without one the routing.
  Ticket prepare(int routing) {
    const TokenShape shape = shape_of(routing);
    const Buffer own_counts = at(counts).part(0, 2);
    Ticket counted = rank_.move_tokens(
        stream_, {TokenKernel::route,
                  shape,
                  {at(choices).part(routing, routings()), at(slots), own_counts}});
    if (!layers_.is_low_latency) {
      counted = rank_.collective(
          group_, stream_,
          {Collective::alltoall, Datatype::int32, own_counts, at(counts).part(1, 2)});
    }
    rank_.move_tokens(stream_, {TokenKernel::pack, shape, {at(tokens), at(slots), at(packed)}});
    return counted;
  }

  /// A message for each peer that gets copies from this rank, or that sends it some.
  [[nodiscard]] std::vector<Message> messages(const Load& load, bool own_tokens, Part part,
                                              std::uint64_t each) const {
    std::vector<Message> all;
    all.reserve(group_.size);
    std::uint64_t offset = 0;
    for (int peer = 0; peer < group_.size; ++peer) {
      const std::uint64_t copies = is_padded()  ? layers_.shape.slots_per_rank
                                   : own_tokens ? load.copies(group_.index, peer)
                                                : load.copies(peer, group_.index);
      if (copies > 0) all.push_back({peer, at(part).slice(offset, copies * each)});
      offset += copies * each;
    }
    // Each rank starts with its own neighbour, so that they do not all turn to rank 0 first.
    std::ranges::rotate(all, std::ranges::upper_bound(all, group_.index, {}, &Message::peer));
    return all;
  }

  /// The hop inside the node. It has the right numbers of copies, but not the very tokens.
  std::optional<Ticket> relay(const Load& load, bool dispatches) {
    if (!load.forwards()) return std::nullopt;
    const TokenShape& shape = layers_.shape;
    const std::uint64_t each = dispatches ? shape.record_bytes() : shape.plain_bytes();
    Exchange exchange{dispatches ? node_dispatch : node_combine,
                      dispatches && shape.fp8 ? Datatype::f8e4m3 : Datatype::bfloat16};
    std::uint64_t in = 0, out = 0;
    for (int peer = 0; peer < group_.size; ++peer) {
      if (const std::uint64_t bytes = each * load.forwarded(group_.index, peer)) {
        if (dispatches) exchange.sends.push_back({peer, at(dispatched).slice(0, bytes)});
        if (!dispatches) exchange.receives.push_back({peer, at(gathered).slice(out, bytes)});
        out += bytes;
      }
      if (const std::uint64_t bytes = each * load.forwarded(peer, group_.index)) {
        (dispatches ? exchange.receives : exchange.sends)
            .push_back({peer, at(relayed).slice(in, bytes)});
        in += bytes;
      }
    }
    return rank_.exchange(group_, stream_, std::move(exchange));
  }

  /// With overlap they run beside the traffic, and the combine waits only for the experts' work on
  /// the micro-batch before.
  void run_experts(Ticket arrived, Seconds time) {
    if (!layers_.overlaps) return static_cast<void>(rank_.compute(stream_, time));
    const auto before =
        std::exchange(computed_, rank_.compute({rank_.stream("experts"), arrived}, time));
    if (before) rank_.compute({stream_, *before}, Seconds{0});
  }

  /// Returns the combine.
  Ticket send_and_return(int routing) {
    const Load& load = layers_.loads[routing];
    const TokenShape shape = shape_of(routing);
    Ticket arrived =
        rank_.exchange(group_, stream_,
                       {moe::dispatch, shape.fp8 ? Datatype::f8e4m3 : Datatype::bfloat16,
                        messages(load, true, packed, shape.record_bytes()),
                        messages(load, false, dispatched, shape.record_bytes())});
    arrived = relay(load, true).value_or(arrived);
    if (shape.fp8) {
      TokenShape received = shape;
      received.tokens = static_cast<std::uint32_t>(slots_of(layers_, load, group_.index, false));
      rank_.move_tokens(stream_,
                        {TokenKernel::unpack, received, {at(dispatched), {}, at(computed)}});
    }
    if (layers_.expert_time > Seconds{0})
      run_experts(arrived, layers_.expert_time * load.work[group_.index]);
    relay(load, false);
    const Ticket combine = rank_.exchange(
        group_, stream_,
        {moe::combine, Datatype::bfloat16,
         messages(load, false, shape.fp8 ? computed : dispatched, shape.plain_bytes()),
         messages(load, true, returned, shape.plain_bytes())});
    rank_.move_tokens(
        stream_, {TokenKernel::combine, shape, {at(returned), at(slots), at(result), at(tokens)}});
    return combine;
  }

  void spoil_outputs() override {
    spoil(rank_, stream_, {values(dispatched, 0), values(returned, 0), values(result, 0)});
  }

  /// What the last measured layer left, and then every routing again with new tokens.
  Task check(std::uint64_t round) override {
    const auto expect = [&](std::uint64_t key) {
      rank_.check(stream_, last_, at(result), values(result, key).pattern);
    };
    if (round == 0) expect(0);
    for (int routing = 0; routing < routings(); ++routing) {
      const std::uint64_t key = 1 + round * routings() + routing;
      fill(rank_, stream_, {values(tokens, key)});
      prepare(routing);
      send_and_return(routing);
      expect(key);
      co_await rank_.wait_for_all();
    }
  }

  Rank& rank_;
  Group group_;
  const Layers& layers_;
  const Repeats& repeats_;
  const std::string& phase_;
  Stream stream_;
  std::vector<Allocation> memory_;
  std::vector<Choices> tables_;
  std::array<Graph, 2> graphs_{rank_.graph(stream_), rank_.graph(stream_)};
  Ticket last_;  ///< A measured combine.
  std::optional<Ticket> computed_;
};

}  // namespace

Bytes Layers::memory(int own) const {
  const auto sizes = buffer_sizes(*this, own);
  return {std::accumulate(sizes.begin(), sizes.end(), std::uint64_t{0})};
}

Task run_layers(Rank& rank, Group group, const Layers& layers, const Repeats& repeats,
                const std::string& phase) {
  LayerTrial trial{rank, group, layers, repeats, phase};
  co_await trial.run(rank, repeats);
}

}  // namespace fabscope::moe
