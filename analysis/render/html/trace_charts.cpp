#include "analysis/render/html/trace_charts.h"

#include <algorithm>

#include "analysis/render/shared_clock.h"

namespace fabscope::html {
namespace {

constexpr std::size_t max_suspects = 4;

std::int64_t first_time_ns(const trace::RankTrace& trace) {
  std::int64_t first = INT64_MAX;
  const auto take = [&](std::int64_t time_ns) {
    if (time_ns != trace::unknown) first = std::min(first, time_ns);
  };
  for (const trace::PhaseRow& phase : trace.phases) take(phase.start_ns);
  for (const trace::OperationRow& operation : trace.operations) take(operation.start_ns);
  for (const trace::CounterRow& counter : trace.counters) take(counter.time_ns);
  return first;
}

}  // namespace

TraceCharts chart_traces(const Report& report, const std::vector<int>& ranks,
                         const std::function<trace::RankTrace(int rank)>& load) {
  std::set<int> suspects;
  for (const Finding& finding : report.diagnosis.findings) {
    if (finding.rank && suspects.size() < max_suspects) suspects.insert(*finding.rank);
  }
  const std::size_t others = ranks.size() <= TimelineChart::max_shown_ranks
                                 ? ranks.size()
                                 : TimelineChart::max_shown_ranks - suspects.size();
  std::set<int> in_timeline = suspects;
  for (std::size_t i = 0; i < others; ++i) in_timeline.insert(ranks[i * ranks.size() / others]);

  TimelineChart timeline;
  TimeDistribution times{report};
  CounterCharts counters;
  SharedClock clock;
  std::optional<std::int64_t> origin_ns;
  for (const int rank : ranks) {
    const trace::RankTrace trace = load(rank);
    const std::int64_t first_ns = first_time_ns(trace);
    if (first_ns == INT64_MAX) continue;
    const std::int64_t offset_ns = clock.offset_ns(trace);
    if (!origin_ns) origin_ns = first_ns + offset_ns;
    const RankView view{rank, trace, offset_ns - *origin_ns, suspects.contains(rank)};
    if (in_timeline.contains(rank)) timeline.add_rank(view, report.run.is_traced());
    times.add_rank(trace);
    counters.add_rank(view);
  }
  return {timeline.finish(report.setup.ranks), times.finish(), counters.finish(report.setup)};
}

}  // namespace fabscope::html
