#include "analysis/diagnosis/hangs.h"

namespace fabscope::causes {
namespace {

constexpr std::int64_t min_steps = 8;

/// With the calls that came before its first row.
spool::Positions earlier_positions(const trace::RankTrace& trace) {
  std::map<std::tuple<std::uint64_t, int, int>, trace::CallCountRow> counts;
  for (const trace::CallCountRow& row : trace.call_counts)
    counts[{row.communicator, row.member, row.peer}] = row;
  for (const trace::OperationRow& row : trace.operations) {
    const auto found =
        counts.find({row.communicator, row.member, row.is_message() ? row.peer : trace::unknown});
    if (found != counts.end()) --(row.kind == "recv" ? found->second.received : found->second.sent);
  }
  spool::Positions positions;
  for (const auto& [key, row] : counts) {
    if (row.peer == trace::unknown || trace.integer("sample") <= 1)
      positions.resume({row.communicator, row.ranks, row.member, spool::Label<64>{row.group}},
                       {row.peer, row.sent, row.received});
  }
  return positions;
}

}  // namespace

std::optional<StepTime> step_time(std::span<const spool::Status> ranks) {
  std::vector<spool::Step> steps;
  for (const spool::Status& each : ranks) {
    if (each.step.time_ns > 0) steps.push_back(each.step);
  }
  if (2 * steps.size() <= ranks.size()) return std::nullopt;
  std::ranges::sort(steps, {}, &spool::Step::time_ns);
  const spool::Step& median = steps[steps.size() / 2];
  return StepTime{from_ns(median.time_ns), median.is_marked != 0};
}

spool::Status status_of(int rank, const trace::RankTrace& trace, bool has_open_transfers) {
  using trace::unknown;
  spool::Status status;
  status.rank = rank;
  status.ranks = trace.integer("ranks", unknown);
  status.host = spool::Label<64>{trace.text("host")};
  status.clock_zero_unix_ns = trace.integer("clock_zero_unix_ns");
  status.io_ns = trace.integer("last_io_ns", unknown);
  status.is_complete = trace.integer("complete");
  status.seen_ns = trace.last_seen_ns();
  for (const trace::TotalRow& total : trace.totals)
    status.progress_ns = std::max(status.progress_ns, total.last_completed_ns);

  spool::StepClock steps;
  for (std::int64_t outer_end_ns = 0; const trace::PhaseRow& phase : trace.phases) {
    status.is_in_checkpoint |= phase.end_ns == unknown && spool::is_checkpoint(phase.name);
    steps.add_phase(phase.name, phase.start_ns, phase.start_ns >= outer_end_ns);
    if (phase.start_ns < outer_end_ns) continue;
    outer_end_ns = phase.end_ns == unknown ? INT64_MAX : phase.end_ns;
  }
  const bool is_sampled = trace.integer("sample") > 1;
  const bool is_imported = trace.is_imported();
  spool::Positions positions = earlier_positions(trace);
  for (std::int64_t id = 0; id < std::ssize(trace.operations); ++id) {
    const trace::OperationRow& row = trace.operations[id];
    if (row.ranks < 1 || row.member == unknown ||
        (row.is_message() && (is_sampled || row.sequence == unknown)))
      continue;
    const spool::Positions::Entry entry{row.communicator, row.ranks,
                                        row.member,       row.group,
                                        row.kind,         id,
                                        row.size_bytes,   row.enqueued_ns,
                                        row.peer,         is_imported ? row.sequence : unknown};
    spool::PositionHead& position = positions.add(entry);
    if (!is_sampled && !is_imported)
      steps.add_call(spool::Positions::signature_of(entry), row.size_bytes, row.enqueued_ns);
    // Not its end, which an abort brings too.
    status.progress_ns = std::max(status.progress_ns, row.enqueued_ns);
    position.sees_ends = has_open_transfers || is_imported;
    if (row.channels > 0 && row.ranks > 1 && !row.is_to_itself()) position.launched = id;
    if (row.end_ns != unknown) position.finished = id;
  }
  status.step = steps.step();
  // A stretch may hold too few steps to show their period.
  const spool::Step latest{trace.integer("step_time_ns", unknown), trace.integer("step_is_marked")};
  if (trace.attributes.contains("first_operation") && !trace.operations.empty() &&
      trace.operations.back().enqueued_ns - trace.operations.front().enqueued_ns <
          min_steps * latest.time_ns)
    status.step = trace.call_counts.empty() ? spool::Step{} : latest;
  const auto is_lost = [](const trace::OperationRow& row) { return row.kind.empty(); };
  const bool counts_all = trace.integer("first_operation") == 0 || !trace.call_counts.empty();
  if (counts_all && std::ranges::none_of(trace.operations, is_lost))
    status.positions = positions.all();
  return status;
}

}  // namespace fabscope::causes
