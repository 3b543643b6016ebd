#include "analysis/metrics/survey.h"

#include <span>

#include "analysis/trace/kernel_times.h"

namespace fabscope {
namespace {

/// Just after the last phase before the first unfinished one.
Position reached(const trace::RankTrace& trace) {
  Position position{0, 0};
  for (const trace::PhaseRow& phase : trace.phases) {
    if (phase.section == trace::unknown) break;
    // Entering a section shows that those before it are over.
    position = std::max(position, {phase.section, 0});
    if (phase.end_ns == trace::unknown) {
      if (!phase.warmup) position = std::min(position, {phase.section, phase.iteration});
      break;
    }
    if (!phase.warmup) position = {phase.section, phase.iteration + 1};
  }
  return position;
}

}  // namespace

void Survey::add_rank(int rank, const trace::RankTrace& trace) {
  network.add_rank(rank, trace);
  if (!trace.integer("complete")) cutoff = std::min(cutoff, reached(trace));
  lacks_transfers |= trace.text("record") == "operations";
  may_lack_messages |= trace.text("transport") == "native" && trace.integer("profiler_abi") == 4;
  // In an unfinished trace the newest calls may still be waiting for their launch.
  auto launched = std::span{trace.operations};
  while (!trace.integer("complete") && !launched.empty() && has_only_its_call(launched.back())) {
    launched = launched.first(launched.size() - 1);
  }
  bool has_merged_broadcasts = false;
  for (const trace::OperationRow& operation : launched) {
    if (!has_only_its_call(operation)) continue;
    unreported.emplace(operation.kind);
    has_merged_broadcasts |= operation.kind == "broadcast";
  }
  for (const trace::TotalRow& total : trace.totals) {
    if (total.connection == trace::unknown ||
        trace.connections[total.connection].direction != trace::sending) {
      continue;
    }
    recorded_bytes += total.bytes;
    if (total.operation == trace::unknown) {
      // A release that merges broadcasts names the operation of every other transfer.
      if (!has_merged_broadcasts) unattributed_bytes += total.bytes;
    } else if (total.origin != rank) {
      forwarded[total.origin].push_back({rank, trace.connections[total.connection].peer, total});
    }
  }
}

bool Survey::counts(const trace::RankTrace& trace, const trace::OperationRow& operation) const {
  if (operation.phase == trace::unknown || !operation.is_emulated()) return false;
  const trace::PhaseRow& phase = trace.phases[operation.phase];
  return !phase.warmup && operation.end_ns != trace::unknown &&
         Position{phase.section, phase.iteration} < cutoff;
}

}  // namespace fabscope
