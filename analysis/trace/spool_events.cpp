#include "analysis/trace/spool_events.h"

#include <array>

namespace fabscope::trace {

using spool::EventKind;

PhaseRow SpoolEvents::row_of(const spool::PhaseBegin& begin) const {
  constexpr std::array<Text, 4> kinds{"measured", "warmup", "setup", "check"};
  return {text(begin.name), kinds.at(static_cast<std::size_t>(begin.kind)),
          begin.iteration,  begin.kind != spool::PhaseKind::measured,
          begin.section,    begin.time_ns};
}

/// It has one even if its own records are lost.
std::int32_t SpoolEvents::phase_row(std::int64_t number) {
  if (number == unknown) return unknown;
  phases.at(number);
  const auto open = open_phases_.find(number);
  return static_cast<std::int32_t>(
      phases.row_of(number).value_or(open == open_phases_.end() ? unknown : open->second));
}

void SpoolEvents::apply(const spool::Event& event) {
  if (event.id < 0 || event.id >= open_end_ns) throw std::runtime_error{"it is damaged"};
  if (event.kind == EventKind::phase_begin || event.kind == EventKind::operation)
    begin_after_gap(event);
  if (event.kind == EventKind::phase_begin) {
    if (PhaseRow* phase = phases.at(event.id))
      phase->end_ns = std::exchange(*phase, row_of(event.phase_begin)).end_ns;
  } else if (event.kind == EventKind::phase_end) {
    if (PhaseRow* phase = phases.at(event.id)) phase->end_ns = event.phase_end_ns;
    if (const auto open = open_phases_.extract(event.id))
      late_ends[open.mapped()] = event.phase_end_ns;
  } else if (event.kind == EventKind::mark) {
    const spool::Mark& mark = event.mark;
    operations.at(mark.operation);
    marks.push_back({text(mark.name), phase_row(mark.phase), mark.subject, mark.value,
                     operations.row_of(mark.operation).value_or(unknown), mark.time_ns});
  } else if (OperationRow* row = operations.at(event.id)) {
    apply(*row, event);
  }
}

void SpoolEvents::apply(OperationRow& row, const spool::Event& event) {
  if (event.kind == EventKind::operation) {
    const spool::Operation& operation = event.operation;
    row.kind = text(operation.kind);
    row.group = text(operation.group);
    row.stream = text(operation.stream);
    row.datatype = text(operation.datatype);
    row.reduction = text(operation.reduction);
    row.phase = phase_row(operation.phase);
    row.ranks = operation.ranks;
    row.peer = operation.peer;
    row.size_bytes = operation.size_bytes;
    row.enqueued_ns = operation.enqueued_ns;
  } else if (event.kind == EventKind::load) {
    row.compute_ns = event.load.compute_ns;
    row.sent_bytes = event.load.sent_bytes;
    row.received_bytes = event.load.received_bytes;
    row.after = event.load.after;
  } else if (event.kind == EventKind::method) {
    apply(row, event.method);
  } else if (event.kind == EventKind::task) {
    // What was known at the call may lie in another thread's ring, and so come second.
    if (event.task.channels == unknown && row.member != unknown) return;
    apply(row, event.task.method);
    row.batch = event.task.batch;
    row.member = event.task.member;
    row.channels = event.task.channels;
  } else if (event.kind == EventKind::kernel) {
    add_kernel(event.id, event.kernel);
  } else {
    row.start_ns = event.outcome.start_ns;
    row.end_ns = event.outcome.end_ns;
    row.wrong = event.outcome.wrong;
  }
}

void SpoolEvents::apply(OperationRow& row, const spool::Method& method) const {
  row.communicator = method.communicator;
  row.sequence = method.sequence;
  row.algorithm = text(method.algorithm);
  row.protocol = text(method.protocol);
}

void SpoolEvents::add_kernel(std::int64_t operation, const spool::Kernel& part) {
  while (kernels.end() <= operation) kernels.rows.push_back({INT64_MAX, unknown, unknown, 0});
  spool::Kernel& whole = *kernels.at(operation);
  whole.gpu_start_ns = std::min(whole.gpu_start_ns, part.gpu_start_ns);
  whole.channels += part.channels;
  if (part.gpu_end_ns <= whole.gpu_end_ns) return;
  whole.gpu_end_ns = part.gpu_end_ns;
  whole.end_seen_ns = part.end_seen_ns;
}

void SpoolEvents::release_phases(std::int64_t end) {
  for (std::int64_t number = phases.first_held(); number < end; ++number) {
    if (phases.at(number)->end_ns == unknown) open_phases_[number] = *phases.row_of(number);
  }
  phases.release(end);
}

void SpoolEvents::resume(std::map<std::int64_t, spool::PhaseBegin> open) {
  open_in_gap_ = std::move(open);
  operations.resume(open_end_ns);
  phases.resume(open_end_ns);
  kernels = {};
}

/// The rows go on with the first operation and the first phase that begin.
void SpoolEvents::begin_after_gap(const spool::Event& event) {
  const bool is_phase = event.kind == EventKind::phase_begin;
  const std::int64_t time_ns = is_phase ? event.phase_begin.time_ns : event.operation.enqueued_ns;
  for (const auto& [number, begin] : std::exchange(open_in_gap_, {})) {
    if (begin.time_ns >= time_ns ||
        !open_phases_.try_emplace(number, *phases.row_of(phases.end())).second)
      continue;
    phases_from_gap.push_back(row_of(begin));
    phases.resume(open_end_ns, 1);
  }
  if (is_phase && phases.first() == open_end_ns) phases.resume(event.id);
  if (is_phase || operations.first() != open_end_ns) return;
  operations.resume(event.id);
  kernels.resume(event.id);
}

}  // namespace fabscope::trace
