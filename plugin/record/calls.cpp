#include "plugin/record/calls.h"

#include <utility>

namespace fabscope::spool {
namespace {

/// More than a host can be ahead of its GPU.
constexpr std::size_t max_open_operations = 8192;

}  // namespace

void Calls::add_name(std::uint64_t name, std::string_view text) {
  if (std::string& known = grown_to(names_, name); known.empty()) known = text;
}

std::string_view Calls::text(Name name) const {
  return name < names_.size() ? std::string_view{names_[name]} : "";
}

Calls::News Calls::add(const Event& event) {
  using enum EventKind;
  if (event.kind != operation && event.kind != task && event.kind != kernel && event.kind != load &&
      event.kind != outcome)
    return {};
  open_.resize(max_open_operations);
  Open& open = open_[static_cast<std::size_t>(event.id) % max_open_operations];
  if (event.id < open.id) return {};
  if (event.id > open.id) open = {event.id};
  const bool is_emulated = (open.has & Open::its_task) && open.task.member == unknown;
  if (event.kind == operation) {
    open.operation = event.operation;
    open.has |= Open::its_operation;
  } else if (event.kind == load) {
    open.task = {.batch = event.id, .member = unknown};
    open.has |= Open::its_task;
  } else if (event.kind == task) {
    if (is_emulated || ((open.has & Open::its_task) && event.task.channels <= 0)) return {};
    open.task = event.task;
    open.has |= Open::its_task;
  } else {
    const Outcome& own = event.outcome;
    open.kernel =
        event.kind == kernel ? event.kernel : Kernel{own.start_ns, own.end_ns, own.end_ns, 1};
    open.has |= Open::a_kernel;
  }
  if (!(open.has & Open::its_operation) || !(open.has & Open::its_task)) return {};

  News news{&open, !(std::exchange(open.has, open.has | Open::entered) & Open::entered)};
  if (open.task.member == unknown) {
    open.task.method.communicator = open.operation.group;
  } else {
    const std::string_view kind = text(open.operation.kind);
    news.is_message = kind == "send" || kind == "recv";
    news.is_to_itself = news.is_message && open.operation.peer == open.task.member;
  }
  if (news.is_to_itself && open.operation.ranks > 1) {
    Member& member = member_of(open.task);
    member.first_to_itself = std::min(member.first_to_itself, open.task.batch);
  }
  if (open.has & Open::a_kernel) news.end = end(open, news.is_to_itself);
  return news;
}

Calls::Member& Calls::member_of(const Task& task) {
  const std::uint64_t id = task.method.communicator;
  return members_.try_emplace({id, task.member}, Member{id, task.member}).first->second;
}

std::optional<Calls::End> Calls::end(Open& open, bool is_to_itself) {
  open.has &= ~Open::a_kernel;
  if (open.operation.ranks < 1) return std::nullopt;
  const Kernel& kernel = open.kernel;
  Member& member = member_of(open.task);
  if (kernel.gpu_start_ns <= 0 && open.task.batch != unknown)
    member.stale_from = std::min(member.stale_from, open.task.batch);
  if (kernel.channels == 0) return std::nullopt;
  member.times_those |= is_to_itself;
  End end{kernel.end_seen_ns, !(std::exchange(open.has, open.has | Open::ended) & Open::ended),
          open.task.batch < stale_from(member.communicator, open.task.member) &&
              kernel.gpu_start_ns > 0 && kernel.gpu_start_ns <= kernel.gpu_end_ns,
          0, 0};
  if (!end.is_timed) return end;
  // What runs side by side counts once.
  const auto beyond = [&](std::int64_t& last_ns) {
    const std::int64_t from_ns = std::max(kernel.gpu_start_ns, last_ns);
    last_ns = std::max(last_ns, kernel.gpu_end_ns);
    return std::max<std::int64_t>(kernel.gpu_end_ns - from_ns, 0);
  };
  end.time_ns = beyond(member.last_end_ns);
  end.busy_ns = beyond(last_end_ns_);
  return end;
}

std::int64_t Calls::stale_from(std::uint64_t communicator, int member) const {
  const auto found = members_.find({communicator, member});
  if (found == members_.end()) return INT64_MAX;
  const Member& own = found->second;
  return std::min(own.stale_from, own.times_those ? INT64_MAX : own.first_to_itself);
}

void Calls::save(std::vector<char>& bytes) const {
  std::vector<Open> open;
  std::ranges::copy_if(open_, std::back_inserter(open),
                       [](const Open& each) { return each.has && !(each.has & Open::ended); });
  put(bytes, last_end_ns_);
  put_list(bytes, open);
  put_list(bytes, values_of(members_));
}

void Calls::load(std::span<const char>& bytes) {
  last_end_ns_ = take_one<std::int64_t>(bytes);
  open_.resize(max_open_operations);
  for (const Open& open : take_list<Open>(bytes))
    open_[static_cast<std::size_t>(open.id) % max_open_operations] = open;
  for (const Member& each : take_list<Member>(bytes))
    members_.try_emplace({each.communicator, each.member}, each);
}

}  // namespace fabscope::spool
