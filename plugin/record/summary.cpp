#include "plugin/record/summary.h"

#include <fcntl.h>

#include <charconv>
#include <cmath>

#include "plugin/os/descriptor.h"
#include "plugin/record/positions.h"

namespace fabscope::spool {
namespace {

namespace fs = std::filesystem;

/// Past the first, sizes are told apart only by their power of two; past the second, phases not at
/// all.
constexpr std::size_t max_series_by_size = 1 << 13, max_series_by_phase = 1 << 14;
/// An operation's events may come after its phase's end.
constexpr std::size_t max_known_phases = 256;

}  // namespace

Summary Summary::of(const fs::path& spool) {
  Summary summary;
  if (!fs::exists(spool / summary_file)) return summary;
  const std::optional<std::vector<char>> saved = read_checked(spool / summary_file);
  if (!saved) throw std::runtime_error{"its summary is damaged"};
  std::span<const char> bytes{*saved};
  summary.segments = take_one<std::uint64_t>(bytes);
  summary.events = take_one<std::uint64_t>(bytes);
  summary.operations = take_one<std::int64_t>(bytes);
  summary.messages_ = take_one<Messages>(bytes);
  summary.sums.add_folded(take_list<char>(bytes));
  summary.windows_.load(bytes);
  summary.calls_.load(bytes);
  for (const Count& each : take_list<Count>(bytes))
    summary.counts_[{each.communicator, each.member, each.peer}] = each;
  for (const KnownPhase& each : take_list<KnownPhase>(bytes)) summary.phases_[each.id] = each;
  for (const LastValue& each : take_list<LastValue>(bytes))
    summary.counters_[{each.device, each.name}] = each;
  summary.last_completed_ns_ = take_list<std::int64_t>(bytes);
  summary.has_ended_ = take_list<std::uint8_t>(bytes);
  return summary;
}

bool Summary::save(const fs::path& spool) const {
  std::vector<char> body;
  put(body, segments);
  put(body, events);
  put(body, operations);
  put(body, messages_);
  put_list(body, sums.folded());
  windows_.save(body);
  calls_.save(body);
  put_list(body, counts());
  put_list(body, values_of(phases_));
  put_list(body, values_of(counters_));
  put_list(body, last_completed_ns_);
  put_list(body, has_ended_);
  const std::vector<char> bytes = checked(body);
  const fs::path partial = spool / "summary.new";
  const Descriptor file{::open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644)};
  if (::write(file.get(), bytes.data(), bytes.size()) == std::ssize(bytes) &&
      ::fdatasync(file.get()) == 0 &&
      ::rename(partial.c_str(), (spool / summary_file).c_str()) == 0)
    return true;
  ::unlink(partial.c_str());
  return false;
}

void Summary::add(const BlockHeader& block, std::span<const char> payload) {
  constexpr std::string_view zero_key{"clock_zero_unix_ns\0", 19};
  const std::string_view text{payload.data(), payload.size()};
  switch (block.kind) {
    case BlockKind::attribute:
      if (text.starts_with(zero_key))
        std::from_chars(text.begin() + zero_key.size(), text.end(), clock_zero_unix_ns_);
      return;
    case BlockKind::name: return calls_.add_name(block.first, text);
    case BlockKind::events: return for_each_record<Event>(payload, [&](auto& each) { add(each); });
    case BlockKind::transfers:
      return for_each_record<Transfer>(payload, [&](auto& each) { add(each); });
    case BlockKind::counters: return add_counters(block.first, payload);
    case BlockKind::file_io: {
      const auto span = take_one<TimeSpan>(payload);
      total_of({.of = Series::checkpoint}, span.end_ns) += {.time_ns = span.length_ns()};
      return;
    }
    default: return;
  }
}

void Summary::add(const Event& event) {
  ++events;
  operations += event.kind == EventKind::operation;
  if (event.kind == EventKind::phase_begin) {
    phases_[event.id] = {event.id, event.phase_begin, 1};
    if (phases_.size() <= max_known_phases) return;
    const auto ended =
        std::ranges::find(phases_, 0, [](auto& each) { return each.second.is_open; });
    phases_.erase(ended == phases_.end() ? phases_.begin() : ended);
    return;
  }
  if (event.kind == EventKind::phase_end) {
    const auto found = phases_.find(event.id);
    if (found == phases_.end()) return;
    found->second.is_open = 0;
    if (const PhaseBegin& begin = found->second.begin; is_checkpoint(calls_.text(begin.name))) {
      total_of({.of = Series::checkpoint}, event.phase_end_ns) +=
          {.time_ns = wrapping_difference(event.phase_end_ns, begin.time_ns)};
    }
    return;
  }
  const Calls::News news = calls_.add(event);
  if (!news.call || news.call->operation.ranks < 1) return;
  if (news.has_entered) enter(*news.call, news);
  if (news.end && news.end->is_timed && news.call->series != unknown)
    end(*news.call, *news.end, news.is_message);
}

void Summary::enter(Calls::Open& call, const Calls::News& news) {
  const Operation& operation = call.operation;
  const std::uint64_t communicator = call.task.method.communicator;
  const bool receives = news.is_message && calls_.text(operation.kind) == "recv";
  const int member = call.task.member, peer = news.is_message ? operation.peer : unknown;
  Count& count =
      counts_
          .try_emplace({communicator, member, peer},
                       Count{communicator, member, operation.ranks, operation.group, peer})
          .first->second;
  ++(receives ? count.received : count.sent);
  if (news.is_to_itself) return;

  Series series{
      .id = communicator, .member = member, .ranks = operation.ranks, .group = operation.group};
  const auto phase = phases_.find(operation.phase);
  if (phase != phases_.end() && windows_.series().size() < max_series_by_phase) {
    series.phase = phase->second.begin.name;
    series.section = phase->second.begin.section;
  }
  const std::int64_t size = std::max<std::int64_t>(operation.size_bytes, 0);
  call.count = 1;
  call.bytes = size;
  if (news.is_message) {
    series.of = Series::messages;
    call.count = messages_.communicator != communicator || messages_.batch != call.task.batch ||
                 call.task.batch == unknown;
    if (call.count) messages_ = {communicator, call.task.batch};
    const std::int64_t before = std::max(messages_.sent, messages_.received);
    std::int64_t& sum = receives ? messages_.received : messages_.sent;
    sum = wrapping_sum(sum, size);
    call.bytes = wrapping_difference(std::max(messages_.sent, messages_.received), before);
  } else {
    series.kind = operation.kind;
    series.datatype = operation.datatype;
    series.size_bytes = size;
    if (windows_.series().size() >= max_series_by_size && !windows_.has(series))
      series.size_bytes =
          static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(size)));
  }
  call.series = windows_.number_of(series);
  window_at(operation.enqueued_ns).totals[call.series] += {call.count, call.bytes};
}

void Summary::end(const Calls::Open& call, const Calls::End& end, bool is_message) {
  if (call.task.batch != launch_.batch || call.task.batch == unknown) end_launch();
  launch_.batch = call.task.batch;
  launch_.seen_ns = end.seen_ns;
  launch_.time_ns = wrapping_sum(launch_.time_ns, end.time_ns);
  launch_.busy_ns = wrapping_sum(launch_.busy_ns, end.busy_ns);
  // In the first of its sort NCCL connects, and ranks wait for each other's start.
  launch_.sets_up |= !std::exchange(grown_to(has_ended_, call.series), 1) ||
                     (is_message && call.task.method.sequence == 0);
  launch_.parts.push_back({static_cast<std::uint32_t>(call.series), end.is_first ? call.count : 0,
                           end.is_first ? call.bytes : 0});
}

void Summary::end_launch() {
  double all = 0;
  for (const Launch::Part& part : launch_.parts) all += static_cast<double>(part.bytes) + 1;
  for (const Launch::Part& part : launch_.parts) {
    if (launch_.sets_up) break;
    const double share = (static_cast<double>(part.bytes) + 1) / all;
    const auto own = [&](std::int64_t ns) { return std::llround(share * static_cast<double>(ns)); };
    window_at(launch_.seen_ns).totals[part.series] +=
        {0, 0, part.count, part.bytes, own(launch_.time_ns), own(launch_.busy_ns), launch_.time_ns};
  }
  launch_.parts.clear();
  launch_ = {.parts = std::move(launch_.parts)};
}

void Summary::add(const Transfer& transfer) {
  if (transfer.completed_ns == unknown || (transfer.flags & Transfer::share)) return;
  Window& window = window_at(transfer.completed_ns);
  Flow& flow = grown_to(flows_, transfer.connection);
  if (std::exchange(flow.window, &window) != &window)
    flow.total =
        &window.totals[windows_.number_of({.id = transfer.connection, .of = Series::connection})];
  std::int64_t& last_ns = grown_to(last_completed_ns_, transfer.connection);
  ++flow.total->count;
  flow.total->bytes += transfer.bytes;
  if (const std::int64_t from_ns = std::max(transfer.posted_ns, last_ns);
      from_ns < transfer.completed_ns)
    flow.total->time_ns += transfer.completed_ns - from_ns;
  last_ns = std::max(last_ns, transfer.completed_ns);
}

void Summary::add_counters(std::uint64_t device, std::span<const char> payload) {
  const auto reading = take_one<CounterReading>(payload);
  if (static_cast<std::int64_t>(device) == unknown) return;
  for_each_record<CounterValue>(payload, [&](const CounterValue& counter) {
    if (counter.value == unreadable) return;
    const auto [entry, is_new] = counters_.try_emplace(
        {device, counter.name}, LastValue{device, counter.name, counter.value});
    const std::uint64_t before = std::exchange(entry->second.value, counter.value);
    if (!is_new && counter.value <= before) return;
    total_of({.id = device, .of = Series::counter, .kind = static_cast<Name>(counter.name)},
             reading.local_ns) += {.count = static_cast<std::int64_t>(counter.value - before)};
  });
}

Window& Summary::window_at(std::int64_t local_ns) {
  const std::int64_t unix_ns = wrapping_sum(local_ns, clock_zero_unix_ns_);
  met_ = met_ | TimeSpan{unix_ns, wrapping_sum(unix_ns, 1)};
  if (!recent_ || unix_ns < recent_->start_ns || unix_ns >= recent_->end_ns)
    recent_ = &windows_.at(unix_ns);
  return *recent_;
}

WindowTotal& Summary::total_of(const Series& series, std::int64_t local_ns) {
  return window_at(local_ns).totals[windows_.number_of(series)];
}

TimeSpan Summary::end_segment(std::size_t max_bytes) {
  end_launch();
  recent_ = nullptr;
  flows_.clear();
  windows_.coarsen(max_bytes);
  return std::exchange(met_, {});
}

std::map<std::int64_t, PhaseBegin> Summary::open_phases() const {
  std::map<std::int64_t, PhaseBegin> open;
  for (const auto& [id, phase] : phases_) {
    if (phase.is_open) open[id] = phase.begin;
  }
  return open;
}

}  // namespace fabscope::spool
