#include "analysis/trace/trace_file.h"

namespace fabscope::trace {

void time_phases(RankTrace& trace) {
  std::vector<bool> timed(trace.phases.size());
  std::vector<bool> open(trace.phases.size());
  std::int32_t previous = unknown;
  bool after_gap = false;
  for (const OperationRow& operation : trace.operations) {
    const bool is_gap = operation.enqueued_ns == unknown;
    if (is_gap && previous != unknown) open[previous] = true;
    after_gap |= is_gap;
    if (operation.phase == unknown || operation.stream.empty()) continue;
    previous = operation.phase;
    if (std::exchange(after_gap, false) || operation.end_ns == unknown ||
        !operation.is_emulated()) {
      open[previous] = true;
      continue;
    }
    PhaseRow& phase = trace.phases[previous];
    if (phase.end_ns == unknown) open[previous] = true;
    const bool is_first = !timed[previous];
    timed[previous] = true;
    phase.start_ns = is_first ? operation.start_ns : std::min(phase.start_ns, operation.start_ns);
    phase.end_ns = is_first ? operation.end_ns : std::max(phase.end_ns, operation.end_ns);
  }
  for (std::size_t i = 0; i < open.size(); ++i) {
    if (open[i]) trace.phases[i].end_ns = unknown;
  }
}

void move_times(RankTrace& trace, const std::function<std::int64_t(std::int64_t)>& move) {
  const auto in = [&](auto& rows, auto... times) {
    for (auto& row : rows) ((row.*times = move(row.*times)), ...);
  };
  in(trace.phases, &PhaseRow::start_ns, &PhaseRow::end_ns);
  in(trace.operations, &OperationRow::enqueued_ns, &OperationRow::start_ns, &OperationRow::end_ns);
  in(trace.marks, &MarkRow::time_ns);
  in(trace.connections, &ConnectionRow::opened_ns);
  in(trace.counters, &CounterRow::time_ns);
  in(trace.counter_deltas, &CounterDeltaRow::from_ns, &CounterDeltaRow::to_ns);
}

void finish_file(Hdf5File& file, RankTrace& trace) {
  file.append(trace.phases);
  file.append(trace.operations);
  file.append(trace.marks);
  file.append(trace.connections);
  file.append(trace.queue_pairs);
  file.append(trace.devices);
  file.append(trace.clock);
  file.append(trace.counters);
  file.append(trace.counter_deltas);
  trace.attributes["format_version"] = format_version;
  trace.attributes["timestamp_source"] = StampSources{}.add(trace.connections).name();
  file.write_attributes(trace.attributes);
  file.flush();
}

}  // namespace fabscope::trace
