#include "workloads/core/sweep_steps.h"

#include "workloads/core/collective.h"

namespace fabscope {
namespace {

class SweepStep final : public Step {
 public:
  SweepStep(const SweepPlace& place, const SweepPoint& point)
      : place_{place}, point_{point}, self_{place.group.index}, ranks_{place.group.size} {
    const CollectiveCall call = call_at(point, place.group, place.input, place.output);
    input_ = call.input;
    output_ = call.output;
  }

  void connect() override { communicate(input_.slice(0, 0), output_.slice(0, 0)); }

  Ticket enqueue() override {
    if (place_.compute > Seconds{0}) place_.rank.compute(place_.stream, place_.compute);
    return communicate(input_, output_);
  }

  [[nodiscard]] std::vector<Content> inputs(std::uint64_t round) const override {
    if (point_.kind && reduces(*point_.kind)) {
      return {{input_, reduced(Pattern::Kind::contribution, round)}};
    }
    if (!is(Collective::alltoall)) return {{input_, from(self_, round)}};
    return shares(input_, [&](int peer) { return between(self_, peer, round); });
  }

  [[nodiscard]] std::vector<Content> outputs(std::uint64_t round) const override {
    if (!point_.kind) return {{output_, from(previous(), round)}};
    if (is(Collective::broadcast)) return {{output_, from(point_.root, round)}};
    if (is(Collective::allgather)) {
      return shares(output_, [&](int peer) { return from(peer, round); });
    }
    if (is(Collective::alltoall)) {
      return shares(output_, [&](int peer) { return between(peer, self_, round); });
    }
    Pattern result = reduced(Pattern::Kind::result, round);
    if (is(Collective::reducescatter)) {
      result.first = self_ * output_.bytes / size_of(point_.datatype);
    }
    return {{output_, result}};
  }

 private:
  [[nodiscard]] bool is(Collective kind) const { return point_.kind == kind; }
  [[nodiscard]] int previous() const { return (self_ + ranks_ - 1) % ranks_; }

  Ticket communicate(Buffer input, Buffer output) {
    if (point_.kind) {
      return place_.rank.collective(
          place_.group, place_.stream,
          {*point_.kind, point_.datatype, input, output, point_.reduction, point_.root});
    }
    return place_.rank.exchange(
        place_.group, place_.stream,
        {"sendrecv", point_.datatype, {{(self_ + 1) % ranks_, input}}, {{previous(), output}}});
  }

  [[nodiscard]] Pattern between(int source, int destination, std::uint64_t round) const {
    return Pattern::message(point_.datatype, round, source, destination);
  }
  [[nodiscard]] Pattern from(int source, std::uint64_t round) const {
    return between(source, source, round);
  }
  [[nodiscard]] Pattern reduced(Pattern::Kind kind, std::uint64_t round) const {
    return {.kind = kind,
            .datatype = point_.datatype,
            .reduction = point_.reduction,
            .rank = static_cast<std::uint32_t>(self_),
            .ranks = static_cast<std::uint32_t>(ranks_),
            .key = round};
  }

  template <typename PatternOf>
  [[nodiscard]] std::vector<Content> shares(Buffer buffer, PatternOf pattern_of) const {
    std::vector<Content> parts;
    parts.reserve(ranks_);
    for (int peer = 0; peer < ranks_; ++peer) {
      parts.push_back({buffer.part(peer, ranks_), pattern_of(peer)});
    }
    return parts;
  }

  SweepPlace place_;
  SweepPoint point_;
  int self_;
  int ranks_;
  Buffer input_;
  Buffer output_;
};

class ExchangeStep final : public Step {
 public:
  ExchangeStep(const SweepPlace& place, Exchange exchange)
      : place_{place}, exchange_{std::move(exchange)} {}

  void connect() override {
    Exchange empty = exchange_;
    for (Message& message : empty.sends) message.buffer.bytes = 0;
    for (Message& message : empty.receives) message.buffer.bytes = 0;
    place_.rank.exchange(place_.group, place_.stream, std::move(empty));
  }

  Ticket enqueue() override {
    if (place_.compute > Seconds{0}) place_.rank.compute(place_.stream, place_.compute);
    return place_.rank.exchange(place_.group, place_.stream, exchange_);
  }

  [[nodiscard]] std::vector<Content> inputs(std::uint64_t round) const override {
    return contents(true, round);
  }
  [[nodiscard]] std::vector<Content> outputs(std::uint64_t round) const override {
    return contents(false, round);
  }

 private:
  [[nodiscard]] std::vector<Content> contents(bool sent, std::uint64_t round) const {
    std::vector<Content> all;
    for (const int own = place_.group.index;
         const auto& [peer, buffer] : sent ? exchange_.sends : exchange_.receives) {
      all.push_back(
          {buffer, Pattern::message(Datatype::uint8, round, sent ? own : peer, sent ? peer : own)});
    }
    return all;
  }

  SweepPlace place_;
  Exchange exchange_;
};

}  // namespace

CollectiveCall call_at(const SweepPoint& point, Group group, Buffer input, Buffer output) {
  const auto size = [&](Collective shared) {
    return point.size.count / (point.kind == shared ? group.size : 1);
  };
  return {point.kind.value_or(Collective::broadcast),
          point.datatype,
          input.slice(0, size(Collective::allgather)),
          output.slice(0, size(Collective::reducescatter)),
          point.reduction,
          point.root};
}

std::unique_ptr<Step> make_exchange_step(const SweepPlace& place, Exchange exchange) {
  return std::make_unique<ExchangeStep>(place, std::move(exchange));
}

std::unique_ptr<Step> make_sweep_step(const SweepPlace& place, const SweepPoint& point) {
  return std::make_unique<SweepStep>(place, point);
}

}  // namespace fabscope
