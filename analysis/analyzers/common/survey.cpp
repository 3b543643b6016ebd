#include "analysis/analyzers/common/survey.h"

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
  const std::string own_unreported = trace.text("unreported");
  if (unreported.size() < own_unreported.size()) unreported = own_unreported;
  const bool has_merged_broadcasts = own_unreported.find("broadcast") != std::string::npos;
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
