#include "analysis/trace/window_writer.h"

namespace fabscope::trace {

void write_windows(Hdf5File& file, const spool::Summary& summary, bool has_all_events) {
  using spool::Series;
  const auto text = [&](spool::Name name) { return summary.calls().text(name); };
  TableWriter<OperationWindowRow> operations{file};
  TableWriter<ConnectionWindowRow> connections{file};
  TableWriter<CounterWindowRow> counters{file};
  for (const auto& [start_ns, window] : summary.windows().by_start()) {
    for (const auto& [number, total] : std::map{window.totals.begin(), window.totals.end()}) {
      const Series& series = summary.windows().series().at(number);
      const auto place = static_cast<std::int32_t>(series.id);
      if (series.of == Series::connection) {
        connections.add({start_ns, window.end_ns, place, total.count, total.bytes, total.time_ns});
      } else if (series.of == Series::counter) {
        counters.add({start_ns, window.end_ns, text(series.kind), place,
                      static_cast<std::uint64_t>(total.count)});
      } else {
        const Text kind = series.of == Series::messages     ? "sendrecv"
                          : series.of == Series::checkpoint ? OperationWindowRow::checkpoint
                                                            : text(series.kind);
        operations.add({start_ns, window.end_ns, static_cast<std::int32_t>(number), kind,
                        text(series.group), text(series.phase), text(series.datatype),
                        series.member == unknown ? 0 : series.id, series.member, series.ranks,
                        series.size_bytes, total.count, total.bytes, total.timed, total.timed_bytes,
                        total.time_ns, total.busy_ns, total.max_ns});
      }
    }
  }
  TableWriter<CallCountRow> counts{file};
  for (const spool::Summary::Count& each : summary.counts()) {
    if (has_all_events && each.member != unknown)
      counts.add({each.communicator, text(each.group), each.member, each.ranks, each.peer,
                  each.sent, each.received});
  }
  operations.finish();
  connections.finish();
  counters.finish();
  counts.finish();
}

std::vector<std::int64_t> bytes_by_connection(const spool::Summary& summary) {
  std::vector<std::int64_t> bytes;
  for (const auto& [start_ns, window] : summary.windows().by_start()) {
    for (const auto& [number, total] : window.totals) {
      const spool::Series& series = summary.windows().series().at(number);
      if (series.of == spool::Series::connection) spool::grown_to(bytes, series.id) += total.bytes;
    }
  }
  return bytes;
}

std::vector<CounterDeltaRow> whole_run_deltas(const spool::Summary& summary,
                                              const RankTrace& trace) {
  const std::int64_t zero_ns = trace.integer("clock_zero_unix_ns");
  std::map<std::uint32_t, CounterDeltaRow> rows;
  for (const auto& [start_ns, window] : summary.windows().by_start()) {
    for (const auto& [number, total] : window.totals) {
      const spool::Series& series = summary.windows().series().at(number);
      if (series.of != spool::Series::counter) continue;
      const CounterDeltaRow first{summary.calls().text(series.kind),
                                  static_cast<std::int32_t>(series.id),
                                  unknown,
                                  start_ns - zero_ns,
                                  summary.windows().span().end_ns - zero_ns,
                                  0};
      rows.try_emplace(number, first).first->second.delta += total.count;
    }
  }
  return spool::values_of(rows);
}

}  // namespace fabscope::trace
