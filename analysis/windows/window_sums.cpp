#include "analysis/windows/window_sums.h"

#include "analysis/analyzers/common/row_sums.h"
#include "plugin/record/spool_reading.h"

namespace fabscope::windows {
namespace {

using trace::unknown;

template <typename Row>
TimeSpan span_of(const Row& row) {
  return {row.start_unix_ns, row.end_unix_ns};
}

template <typename Row>
void sum_up(std::vector<Row>& rows, TimeSpan span, const auto& key_of, auto... members) {
  std::map<decltype(key_of(rows.front())), Row> sums;
  for (const Row& row : rows) {
    if ((span_of(row) & span).is_empty()) continue;
    const auto [entry, is_new] = sums.try_emplace(key_of(row), row);
    if (is_new) continue;
    entry->second.end_unix_ns = row.end_unix_ns;
    ((entry->second.*members += row.*members), ...);
  }
  rows = spool::values_of(sums);
}

}  // namespace

void sum_windows(trace::RankTrace& trace, TimeSpan span) {
  using Calls = trace::OperationWindowRow;
  using Transfers = trace::ConnectionWindowRow;
  sum_up(
      trace.operation_windows, span, [](const Calls& row) { return row.series; }, &Calls::calls,
      &Calls::bytes, &Calls::timed_calls, &Calls::timed_bytes, &Calls::time_ns);
  sum_up(
      trace.connection_windows, span, [](const Transfers& row) { return row.connection; },
      &Transfers::transfers, &Transfers::bytes);
  // A counter that did not rise has a row only in its first window.
  for (trace::CounterWindowRow& row : trace.counter_windows) {
    if ((span_of(row) & span).is_empty())
      row = {span.start_ns, span.start_ns + 1, row.name, row.device, 0};
  }
  sum_up(
      trace.counter_windows, span,
      [](const trace::CounterWindowRow& row) {
        return std::pair{row.device, row.name};
      },
      &trace::CounterWindowRow::delta);
}

void WindowSums::add_rank(int rank, const trace::RankTrace& trace) {
  TimeSpan span;
  for (const trace::OperationWindowRow& row : trace.operation_windows) {
    // Of a running job, the newest may not have their names yet.
    if (row.ranks < 1 || row.kind.empty()) continue;
    span = span | span_of(row);
    totals_.operations += row.calls;
    Calls& sum =
        calls_[{row.communicator, std::string{row.phase_name}, std::string{row.kind},
                row.size_bytes, std::string{row.datatype}, std::string{row.group}, row.ranks}];
    sum.calls = std::max(sum.calls, row.calls);
    sum.all_calls += row.calls;
    sum.bytes += row.bytes;
    if (row.timed_bytes <= 0) continue;
    const double ns_per_byte =
        static_cast<double>(row.time_ns) / static_cast<double>(row.timed_bytes);
    ++sum.timed_members;
    sum.ns_per_byte += ns_per_byte;
    sum.min_ns_per_byte = std::min(sum.min_ns_per_byte, ns_per_byte);
  }
  for (const trace::ConnectionWindowRow& row : trace.connection_windows) {
    const trace::ConnectionRow& connection = trace.connections[row.connection];
    span = span | span_of(row);
    if (connection.direction != trace::sending || connection.local) continue;
    totals_.transfers += row.transfers;
    totals_.sent_bytes += row.bytes;
  }
  // As if its counters had been read twice.
  trace::RankTrace port{.attributes = trace.attributes, .devices = trace.devices};
  for (const trace::CounterWindowRow& row : trace.counter_windows) {
    if (row.delta > 0) span = span | span_of(row);
  }
  for (const std::int64_t time_ns : {span.start_ns, span.end_ns}) {
    for (const trace::CounterWindowRow& row : trace.counter_windows)
      port.counters.push_back({row.name, row.device, time_ns, 0});
  }
  for (const trace::CounterWindowRow& row : trace.counter_windows)
    port.counter_deltas.push_back(
        {row.name, row.device, unknown, span.start_ns, span.end_ns, row.delta});
  ports_.add_rank(rank, port);
  totals_.span = totals_.span | span;
}

CollectiveRow WindowSums::row_of(const Sort& sort, const Calls& calls) {
  const auto& [communicator, phase, kind, size, datatype, group, ranks] = sort;
  const std::optional<Collective> known = find_collective(kind);
  CollectiveRow row{.collective = kind,
                    .phase = phase,
                    .group = group,
                    .datatype = datatype,
                    .ranks = ranks,
                    .size = {static_cast<std::uint64_t>(calls.bytes / calls.all_calls)},
                    .algo_factor = known ? algo_factor(*known, ranks) : 1,
                    .iterations = kind == "sendrecv" ? calls.all_calls : calls.calls,
                    .communicator = communicator};
  if (calls.timed_members == 0) return row;
  const auto time_at = [&](double ns_per_byte) {
    return Seconds{ns_per_byte * static_cast<double>(row.size.count) / 1e9};
  };
  row.timed_by = "windows";
  row.average_time = time_at(calls.ns_per_byte / static_cast<double>(calls.timed_members));
  // Of any other kind, S is not known to be what NCCL counts.
  if (!known && kind != "sendrecv" && kind != "reduce") return row;
  row.average_bandwidth = bandwidth(row, *row.average_time);
  if (!known || known == Collective::broadcast) return row;
  row.fastest_time = time_at(calls.min_ns_per_byte);
  row.fastest_bandwidth = bandwidth(row, *row.fastest_time);
  return row;
}

void WindowSums::finish(Report& report) const {
  std::map<std::uint64_t, GroupShape> shapes;
  for (const CollectiveRow& row : report.collectives) {
    if (row.shape && row.communicator) shapes.emplace(*row.communicator, *row.shape);
  }
  report.collectives.clear();
  for (const auto& [sort, calls] : calls_) {
    if (calls.all_calls <= 0) continue;
    CollectiveRow& row = report.collectives.emplace_back(row_of(sort, calls));
    if (const auto shape = shapes.find(std::get<0>(sort)); shape != shapes.end())
      row.shape = shape->second;
  }
  report.traffic.clear();
  report.ports = ports_.finish({});
  for (PortHealth& port : report.ports) {
    for (std::optional<Utilization>* way : {&port.sent, &port.received}) {
      if (*way) *way = Utilization{(*way)->mean, 0};
    }
  }
  report.coverage = totals_;
}

}  // namespace fabscope::windows
