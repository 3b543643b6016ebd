#include "plugin/record/journal.h"

#include "plugin/os/clock.h"

namespace fabscope::plugin {

using spool::Event;
using spool::EventKind;

void Journal::begin_phase(spool::Name name, std::int64_t iteration, spool::PhaseKind kind,
                          std::int32_t section) {
  const std::scoped_lock lock{mutex_};
  is_marking_thread() = true;
  outer_phases_.push_back(phase_.exchange(phases_));
  recorder_.record(Event{.kind = EventKind::phase_begin,
                         .id = phases_++,
                         .phase_begin = {monotonic_ns(), iteration, name, kind, section}});
}

void Journal::end_phase() {
  const std::scoped_lock lock{mutex_};
  if (outer_phases_.empty()) return;
  recorder_.record(Event{.kind = EventKind::phase_end,
                         .id = phase_.exchange(outer_phases_.back()),
                         .phase_end_ns = monotonic_ns()});
  outer_phases_.pop_back();
}

std::int64_t Journal::add(spool::Operation operation) {
  operation.enqueued_ns = monotonic_ns();
  const std::int64_t id = operations_.fetch_add(1, std::memory_order_relaxed);
  recorder_.record(Event{.kind = EventKind::operation, .id = id, .operation = operation});
  return id;
}

void Journal::add(std::int64_t operation, const spool::Load& load) {
  recorder_.record(Event{.kind = EventKind::load, .id = operation, .load = load});
}

void Journal::add(std::int64_t operation, const spool::Task& task) {
  recorder_.record(Event{.kind = EventKind::task, .id = operation, .task = task});
}

void Journal::add(std::int64_t operation, const spool::Kernel& kernel) {
  recorder_.record(Event{.kind = EventKind::kernel, .id = operation, .kernel = kernel});
}

void Journal::add(const spool::Outcome& outcome) {
  recorder_.record(Event{.kind = EventKind::outcome, .id = outcome.operation, .outcome = outcome});
}

void Journal::add(spool::Mark mark) {
  mark.phase = phase();
  recorder_.record(Event{.kind = EventKind::mark, .id = 0, .mark = mark});
}

bool& Journal::is_marking_thread() {
  thread_local bool has_marked = false;
  return has_marked;
}

std::int64_t& Journal::declared() {
  thread_local std::int64_t operation = spool::unknown;
  return operation;
}

void Journal::set_replay(std::int64_t captured, std::int64_t operation) {
  const std::scoped_lock lock{mutex_};
  replays_[captured] = operation;
}

std::int64_t Journal::replay_of(std::int64_t captured) {
  const std::scoped_lock lock{mutex_};
  const auto replay = replays_.find(captured);
  return replay == replays_.end() ? captured : replay->second;
}

}  // namespace fabscope::plugin
