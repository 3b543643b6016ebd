#include "workloads/core/rank.h"

#include <algorithm>
#include <stdexcept>

#include "workloads/core/collective.h"

namespace fabscope {
namespace {

/// FNV-1a, which unlike std::hash is the same in every build.
std::uint64_t key_of(const std::string& name, const std::vector<int>& members) {
  std::uint64_t key = 0xcbf29ce484222325;
  const auto mix = [&](int value) {
    key = (key ^ static_cast<std::uint32_t>(value)) * 0x100000001b3;
  };
  std::ranges::for_each(name, mix);
  std::ranges::for_each(members, mix);
  return key;
}

}  // namespace

Phase::~Phase() { rank_.end_phase(); }

Allocation::~Allocation() {
  if (rank_) rank_->close_allocation(buffer_.allocation);
}

Rank::Rank(int id, std::span<const int> hosts) : id_{id}, hosts_{hosts} {
  groups_.push_back({"world", {}, 0});
}

Group Rank::group(const std::string& name, const std::vector<int>& members) {
  const std::uint64_t key = key_of(name, members);
  if (const auto known = groups_by_key_.find(key); known != groups_by_key_.end()) {
    return known->second;
  }
  const auto own = std::ranges::find(members, id_);
  if (own == members.end()) throw std::logic_error{"a rank asked for a group that it is not in"};
  const Group group{static_cast<int>(groups_.size()), static_cast<int>(members.size()),
                    static_cast<int>(own - members.begin())};
  groups_.push_back({name, members, key});
  groups_by_key_.emplace(key, group);
  open_group(group);
  return group;
}

Stream Rank::stream(const std::string& name) {
  const auto known = std::ranges::find(streams_, name, &StreamState::name);
  const Stream stream{static_cast<int>(known - streams_.begin())};
  if (known == streams_.end()) {
    streams_.push_back({name});
    open_stream(stream);
  }
  return stream;
}

Allocation Rank::allocate(Bytes size) {
  open_allocation(allocations_, size);
  return {*this, {allocations_++, 0, size.count}};
}

Phase Rank::phase(const std::string& name, std::int64_t iteration, PhaseKind kind) {
  begin_phase(name, iteration, kind, section_);
  return Phase{*this};
}

Ticket Rank::compute(On on, Seconds duration) { return submit({on, {}, Compute{duration}}); }

Ticket Rank::collective(Group group, On on, const CollectiveCall& call) {
  validate(call, group.size);
  return submit({on, group, call});
}

Ticket Rank::exchange(Group group, On on, Exchange exchange) {
  const auto outside = [&](const Message& each) {
    return each.peer < 0 || each.peer >= group.size;
  };
  if (std::ranges::any_of(exchange.sends, outside) ||
      std::ranges::any_of(exchange.receives, outside)) {
    throw std::logic_error{"a message names a peer outside its group"};
  }
  return submit({on, group, std::move(exchange)});
}

Ticket Rank::fill(On on, Buffer buffer, const Pattern& pattern) {
  return submit({on, {}, Fill{buffer, pattern}});
}

Ticket Rank::check(Stream stream, Ticket subject, Buffer buffer, const Pattern& pattern) {
  return submit({{stream, subject}, {}, Check{buffer, pattern}});
}

Ticket Rank::submit(Operation operation) {
  const int stream = operation.on.stream.id;
  const std::int64_t id = enqueue(std::move(operation));
  streams_[stream].last_enqueued = id;
  return {stream, id};
}

Rank::Wait Rank::until(std::function<bool()> condition, std::optional<Seconds> alarm) {
  condition_ = std::move(condition);
  alarm_ = alarm;
  return {this};
}

Rank::Wait Rank::wait(Ticket ticket) {
  return until([this, ticket] { return test(ticket); });
}

Rank::Wait Rank::wait(Wake wake) {
  const std::optional<Seconds> alarm = wake.at;
  return until(
      [this, wake = std::move(wake)] {
        return std::ranges::any_of(wake.any_of, [&](Ticket ticket) { return test(ticket); }) ||
               (wake.at && now() >= *wake.at) || (wake.on_note && !notes_.empty());
      },
      alarm);
}

Rank::Wait Rank::wait_for_all() {
  return until([this] {
    return std::ranges::all_of(streams_, [](const StreamState& stream) {
      return stream.last_finished == stream.last_enqueued;
    });
  });
}

Task Rank::barrier() {
  co_await wait_for_all();
  const int before = section_;
  enter_barrier();
  const Wait passed = until([this, before] { return section_ > before; });
  co_await passed;
}

std::optional<Note> Rank::take_note() {
  if (notes_.empty()) return std::nullopt;
  Note note = std::move(notes_.front());
  notes_.pop_front();
  return note;
}

void Rank::start(Task task) {
  task_.emplace(std::move(task));
  suspended_ = task_->await_suspend(std::noop_coroutine());
  condition_ = nullptr;
}

void Rank::resume() {
  suspended_.resume();
  if (has_ended()) task_->await_resume();
}

}  // namespace fabscope
