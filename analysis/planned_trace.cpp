#include "analysis/planned_trace.h"

#include <array>

namespace fabscope {

trace::RankTrace trace_of(const RankPlan& plan) {
  using trace::unknown;
  constexpr std::array<trace::Text, 4> kinds{"measured", "warmup", "setup", "check"};
  const auto if_known = [](Seconds time) { return time < Seconds{0} ? unknown : to_ns(time); };
  trace::RankTrace trace;
  for (const PlannedPhase& phase : plan.phases) {
    trace.phases.push_back({phase.name, kinds[static_cast<int>(phase.kind)], phase.iteration,
                            phase.kind != PhaseKind::measured, phase.section, to_ns(phase.start),
                            to_ns(phase.start)});
  }
  const PlannedGroup no_group{.index = unknown};
  std::vector<std::int64_t> sequences(plan.groups.size());
  trace.operations.reserve(plan.operations.size());
  for (const PlannedOperation& operation : plan.operations) {
    const PlannedGroup& group = operation.group < 0 ? no_group : plan.groups[operation.group];
    trace.operations.push_back(
        {.kind = operation.kind,
         .group = group.name,
         .stream = operation.stream,
         .datatype = operation.datatype,
         .reduction = operation.reduction,
         .phase = operation.phase,
         .ranks = group.size,
         .peer = operation.root.value_or(unknown),
         .communicator = group.key,
         .sequence = operation.algorithm ? sequences[operation.group]++ : unknown,
         .after = operation.after.value_or(unknown),
         .size_bytes = count_of(operation.size),
         .sent_bytes = count_of(operation.messages.sent),
         .received_bytes = count_of(operation.messages.received),
         .compute_ns = to_ns(operation.compute),
         .enqueued_ns = to_ns(operation.enqueued),
         .start_ns = if_known(operation.end < Seconds{0} ? operation.end : operation.start),
         .end_ns = if_known(operation.end),
         .member = group.index});
  }
  for (const auto& [phase, mark] : plan.marks) {
    trace.marks.push_back({mark.name, phase, mark.subject, mark.value,
                           mark.operation ? mark.operation->operation : unknown,
                           mark.time ? to_ns(*mark.time) : unknown});
  }
  return trace;
}

}  // namespace fabscope
