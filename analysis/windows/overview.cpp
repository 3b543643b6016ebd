#include "analysis/windows/overview.h"

#include <cmath>

#include "analysis/trace/cut.h"
#include "plugin/record/slowdowns.h"

namespace fabscope::windows {
namespace {

using trace::unknown;

/// Of a long run's detail, for one rank and for all.
constexpr double max_own_calls = 50'000, max_calls = 1 << 21;
/// With less there is little to judge a link by.
constexpr std::int64_t min_with_transfers_ns = 100'000'000;

TimeSpan span_of_detail(const trace::RankTrace& trace) {
  TimeSpan span;
  const auto add = [&](std::int64_t time_ns) {
    if (time_ns != unknown) span = span | TimeSpan{time_ns, time_ns + 1};
  };
  for (const trace::PhaseRow& row : trace.phases) add(row.start_ns), add(row.end_ns);
  for (const trace::OperationRow& row : trace.operations) add(row.enqueued_ns), add(row.end_ns);
  for (const trace::TotalRow& row : trace.totals) add(row.last_completed_ns);
  if (!trace.integer("complete")) add(trace.integer("last_seen_ns", unknown));
  return {span.start_ns + trace.unix_offset_ns(), span.end_ns + trace.unix_offset_ns()};
}

/// By row, and not by window.
template <typename Row>
std::vector<double> excess_of(const std::vector<Row>& rows, const auto& effort_of) {
  std::vector<spool::Effort> efforts;
  efforts.reserve(rows.size());
  for (const Row& row : rows) {
    efforts.push_back(effort_of(row));
    efforts.back().window = efforts.size() - 1;
  }
  return spool::excess_by_window(std::move(efforts), rows.size());
}

std::uint64_t hash_of_calls(const trace::RankTrace& trace) {
  std::map<std::pair<trace::Text, int>, std::pair<double, double>> sorts;
  double all_bytes = 0;
  for (const trace::OperationWindowRow& row : trace.operation_windows) {
    auto& [bytes, timed_bytes] = sorts[{row.kind, row.ranks}];
    bytes += static_cast<double>(row.bytes);
    timed_bytes += static_cast<double>(row.timed_bytes);
    all_bytes += static_cast<double>(row.bytes);
  }
  std::uint64_t hash = 0;
  for (const auto& [sort, sums] : sorts) {
    if (100 * sums.first < all_bytes || sums.first <= 0) continue;
    const auto size_class = static_cast<std::uint64_t>(std::lround(8 * std::log2(sums.first)));
    hash = (hash + std::hash<trace::Text>{}(sort.first) + 31U * sort.second + 977 * size_class +
            (2 * sums.second > sums.first)) *
           0x9E37'79B9'7F4A'7C15;
  }
  return hash;
}

void judge_by_rate(RankOverview& own) {
  own.has_timed_calls = false;
  std::vector<double> calls(own.paces.size());
  std::ranges::transform(own.paces, calls.begin(), &Pace::calls);
  const std::vector<double> behind_ns =
      spool::behind_by_window(std::vector<TimeSpan>{own.paces.begin(), own.paces.end()}, calls);
  for (std::size_t i = 0; Pace & pace : own.paces) {
    pace.busy_ns = static_cast<float>(pace.length_ns());
    pace.excess_ns = static_cast<float>(behind_ns[i++]);
  }
}

std::vector<TimeSpan> common_to(const std::vector<TimeSpan>& some,
                                const std::vector<TimeSpan>& others) {
  std::vector<TimeSpan> both;
  for (const TimeSpan one : some) {
    for (const TimeSpan other : others) {
      if (!(one & other).is_empty()) both.push_back(one & other);
    }
  }
  return both;
}

}  // namespace

RankOverview RankOverview::of(const trace::RankTrace& trace) {
  RankOverview own{span_of_detail(trace), trace.text("host"), true, 0, {}, {}};
  std::map<std::int64_t, Pace> paces;
  const auto pace_of = [&](const auto& row) -> Pace& {
    return paces.try_emplace(row.start_unix_ns, Pace{{row.start_unix_ns, row.end_unix_ns}})
        .first->second;
  };
  const auto real = [](std::int64_t whole) { return static_cast<double>(whole); };
  const std::vector<double> of_calls = excess_of(trace.operation_windows, [&](const auto& row) {
    return spool::Effort{static_cast<std::size_t>(row.series), 0,
                         real(row.timed_bytes) + real(row.timed_calls), real(row.busy_ns)};
  });
  for (std::size_t i = 0; const trace::OperationWindowRow& row : trace.operation_windows) {
    Pace& pace = pace_of(row);
    pace.calls += static_cast<float>(row.calls);
    pace.busy_ns += static_cast<float>(row.busy_ns);
    pace.excess_ns += static_cast<float>(of_calls[i++]);
    pace.max_ns = std::max(pace.max_ns, static_cast<float>(row.max_ns));
    if (row.ranks == unknown) pace.checkpoint_ns += static_cast<float>(row.time_ns);
  }
  own.sorts_of_calls = hash_of_calls(trace);
  const std::vector<double> of_sends = excess_of(trace.connection_windows, [&](const auto& row) {
    return spool::Effort{static_cast<std::size_t>(row.connection), 0,
                         real(row.bytes) + real(row.transfers), real(row.busy_ns)};
  });
  for (std::size_t i = 0; const trace::ConnectionWindowRow& row : trace.connection_windows) {
    Pace& pace = pace_of(row);
    const auto excess_ns = static_cast<float>(of_sends[i++]);
    if (trace.connections[row.connection].direction != trace::sending ||
        excess_ns <= pace.send_excess_ns)
      continue;
    pace.send_excess_ns = excess_ns;
    pace.connection = row.connection;
  }
  for (const trace::CounterWindowRow& row : trace.counter_windows) pace_of(row);

  for (const auto& [start_ns, pace] : paces) {
    own.paces.push_back(pace);
    if (pace.connection == unknown) continue;
    const trace::ConnectionRow& link = trace.connections[pace.connection];
    const trace::DeviceRow device =
        link.device == unknown ? trace::DeviceRow{} : trace.devices[link.device];
    own.links[pace.connection] = {device.name == "native" ? "" : std::string{device.name},
                                  device.port, link.peer};
  }
  if (std::ranges::none_of(own.paces, &Pace::busy_ns)) judge_by_rate(own);
  if (trace::is_long(trace) && !paces.empty())
    own.span = own.span | own.paces.front() | own.paces.back();
  return own;
}

void Overview::add_rank(int rank, const trace::RankTrace& trace, RankOverview own) {
  span = span | own.span;
  is_long |= trace::is_long(trace);
  is_running |= trace.attributes.contains("as_of_ns");
  is_complete &= trace.integer("complete") != 0;
  with_operations = common_to(with_operations, trace::kept_spans(trace, "operations"));
  if (!trace.connections.empty())
    with_transfers = common_to(with_transfers, trace::kept_spans(trace, "transfers"));
  ranks[rank] = std::move(own);
}

TimeSpan Overview::limited(TimeSpan part, bool keeps_end) const {
  if (!is_long) return part;
  const double room = std::min(max_own_calls, max_calls / static_cast<double>(ranks.size()));
  for (const auto& [rank, own] : ranks) {
    double left = room;
    for (std::size_t i = 0; i < own.paces.size(); ++i) {
      const Pace& pace = own.paces[keeps_end ? own.paces.size() - 1 - i : i];
      const TimeSpan both = pace & part;
      if (both.is_empty()) continue;
      const double per_ns = pace.calls / static_cast<double>(pace.length_ns());
      if ((left -= per_ns * static_cast<double>(both.length_ns())) >= 0) continue;
      const auto over_ns = static_cast<std::int64_t>(-left / per_ns);
      part = keeps_end ? TimeSpan{both.start_ns + over_ns, part.end_ns}
                       : TimeSpan{part.start_ns, both.end_ns - over_ns};
      break;
    }
  }
  return part;
}

TimeSpan Overview::newest_detail(TimeSpan wanted) const {
  const std::vector<TimeSpan> parts = common_to(with_operations, {wanted});
  return parts.empty() ? TimeSpan{} : limited(parts.back(), true);
}

TimeSpan Overview::first_detail(TimeSpan wanted) const {
  const std::vector<TimeSpan> parts = common_to(with_operations, {wanted});
  for (const TimeSpan part : common_to(parts, with_transfers)) {
    if (part.length_ns() >= min_with_transfers_ns) return limited(part, false);
  }
  return parts.empty() ? TimeSpan{} : limited(parts.front(), false);
}

}  // namespace fabscope::windows
