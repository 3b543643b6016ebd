#include "workloads/fabric/load_member.h"

#include <cmath>

#include "workloads/core/sweep_steps.h"

namespace fabscope::fabric {
namespace {

std::unique_ptr<Step> messages(const SweepPlace& place, const Load& load, bool sends, int peer,
                               Buffer buffer) {
  Exchange exchange{std::string{load.label}, Datatype::uint8};
  auto& list = sends ? exchange.sends : exchange.receives;
  list.reserve(load.window);
  for (int i = 0; i < load.window; ++i) {
    list.push_back({peer, buffer.part(i, static_cast<int>(load.window))});
  }
  return make_exchange_step(place, std::move(exchange));
}

}  // namespace

LoadMember::LoadMember(Rank& rank, const Load& load, int number, Group group, Stream stream)
    : rank_{rank},
      load_{load},
      number_{number},
      place_{static_cast<int>(std::ranges::find(load.members, rank.world().index) -
                              load.members.begin())},
      stream_{stream},
      memory_{rank.allocate(load.memory())} {
  const Buffer all = memory_.buffer();
  const auto part = [&](std::size_t index) {
    return all.slice(index * load.size.count, load.size.count);
  };
  SweepPlace place{rank, group, stream, {}, {}, load.compute};
  if (load.kind == Load::Kind::collectives) {
    for (const Collective kind : load.collectives) {
      place.input = part(2 * steps_.size());
      place.output = part(2 * steps_.size() + 1);
      steps_.push_back(
          make_sweep_step(place, {kind, load.size, Datatype::float32, Reduction::sum, 0}));
    }
  } else {
    const int peer = group.id == rank.world().id ? load.members[1 - place_] : 1 - place_;
    const bool is_flow = load.kind == Load::Kind::flow;
    steps_.push_back(messages(place, load, place_ == 0, peer, is_flow ? all : part(0)));
    if (!is_flow) steps_.push_back(messages(place, load, place_ == 1, peer, part(1)));
  }
  last_.resize(steps_.size());
}

void LoadMember::set_up(bool checks) {
  for (const auto& step : steps_) {
    step->connect();
    if (checks) fill(rank_, stream_, step->inputs(0));
  }
}

void LoadMember::spoil_outputs() {
  for (const auto& step : steps_) spoil(rank_, stream_, step->outputs(0));
}

void LoadMember::check() {
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    for (const Content& output : steps_[i]->outputs(0)) {
      rank_.check(stream_, last_[i], output.buffer, output.pattern);
    }
  }
}

void LoadMember::begin(const std::string& phase, PhaseKind kind, Seconds start,
                       const Length& length) {
  const bool is_measured = kind == PhaseKind::measured;
  phase_ = phase;
  kind_ = kind;
  period_ = is_measured ? load_.period : Seconds{0};
  // A receiver does not wait: it could round up to a later period than its sender.
  if (is_measured && load_.in_step && place_ == 0) start = std::ceil(start / period_) * period_;
  start_ = start + (is_measured ? load_.start : Seconds{0});
  deadline_ = length.duration ? std::optional{start + *length.duration} : std::nullopt;
  // The background outlasts whatever is measured against it.
  limit_ =
      load_.label == mark::background && deadline_ ? INT64_MAX : length.repeats.value_or(INT64_MAX);
  if (deadline_ && period_ > Seconds{0}) {
    limit_ = std::clamp<std::int64_t>(static_cast<std::int64_t>((*deadline_ - start_) / period_), 1,
                                      limit_);
  }
  state_ = deadline_ ? State::open : State::agreed;
  enqueued_ = maximum_ = 0;
  members_heard_ = 0;
  backlog_ = Seconds::max();
}

bool LoadMember::advance(Wake& wake) {
  const Seconds now = rank_.now();
  const auto wake_at = [&](Seconds time) { wake.at = std::min(wake.at.value_or(time), time); };
  while (!in_flight_.empty() && rank_.test(in_flight_.front())) {
    in_flight_.pop_front();
    const std::int64_t finished = enqueued_ - std::ssize(in_flight_);
    if (finished > limit_ - limit_ / 4 - 1) backlog_ = std::min(backlog_, now - due(finished));
  }
  const auto is_over = [&] {
    return state_ == State::open && enqueued_ > 0 && (enqueued_ == limit_ || now >= *deadline_);
  };
  if (is_over()) close();
  while (state_ != State::closing && enqueued_ < limit_ && in_flight_.size() < repeats_ahead) {
    // A receiver keeps ahead of the timetable, so that a send finds its buffer.
    const Seconds time =
        place_ == 0 || load_.kind == Load::Kind::collectives ? due(enqueued_) : start_;
    if (now < time) {
      wake_at(time);
      break;
    }
    enqueue();
    if (is_over()) close();
  }
  if (!in_flight_.empty()) wake.any_of.push_back(in_flight_.front());
  if (state_ == State::open && enqueued_ > 0) wake_at(*deadline_);
  return state_ == State::agreed && enqueued_ == limit_ && in_flight_.empty();
}

void LoadMember::enqueue() {
  // Flows need not keep pace with each other, so a trial of them is one iteration.
  const Phase phase = rank_.phase(phase_, load_.kind == Load::Kind::flow ? 0 : enqueued_, kind_);
  for (std::size_t i = 0; i < steps_.size(); ++i) last_[i] = steps_[i]->enqueue();
  in_flight_.push_back(last_.back());
  if (enqueued_++ > 0 || kind_ != PhaseKind::measured) return;
  rank_.mark({load_.label, number_, place_, last_.front()});
  if (place_ > 0) return;
  rank_.mark({mark::size, number_, count_of(load_.size), last_.front()});
  if (period_ > Seconds{0}) {
    const double bits_per_s = 8 * static_cast<double>(load_.bytes().count) / period_.count();
    rank_.mark({mark::offered, number_, std::llround(bits_per_s), last_.front()});
  }
}

void LoadMember::close() {
  state_ = State::closing;
  if (place_ == 0) return count_member(enqueued_);
  rank_.post_note(load_.members.front(), {number_, enqueued_});
}

void LoadMember::take(const Note& note) {
  if (place_ == 0) return count_member(note.values.at(1));
  limit_ = note.values.at(1);
  senders_delay_ = from_ns(note.values.at(2)) - start_;
  state_ = State::agreed;
}

void LoadMember::count_member(std::int64_t repeats) {
  maximum_ = std::max(maximum_, repeats);
  if (++members_heard_ < load_.members.size()) return;
  for (const int member : std::span{load_.members}.subspan(1))
    rank_.post_note(member, {number_, maximum_, to_ns(start_)});
  limit_ = maximum_;
  state_ = State::agreed;
}

}  // namespace fabscope::fabric
