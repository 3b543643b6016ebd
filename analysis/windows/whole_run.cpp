#include "analysis/windows/whole_run.h"

#include <fmt/format.h>

#include "analysis/render/format.h"
#include "analysis/windows/slowdown_causes.h"
#include "analysis/windows/stretch.h"

namespace fabscope::windows {
namespace {

/// Each takes another reading of the traces.
constexpr std::size_t max_examined = 8;
constexpr std::size_t max_slowdowns = 256;
/// The windows' edges, and the ranks' wall clocks.
constexpr std::int64_t slack_ns = 2'000'000'000;

bool has_rate(const Finding& finding) {
  return !finding.is_stop && finding.cause != Cause::clock_skew;
}

std::optional<TimeSpan> span_of(const Finding& finding) {
  if (!has_rate(finding) || !finding.start_unix_ns || !finding.end_unix_ns) return std::nullopt;
  return TimeSpan{*finding.start_unix_ns, *finding.end_unix_ns};
}

bool has_seen_all(const Report& report) {
  const Diagnosis& own = report.diagnosis;
  return !report.coverage.is_from_windows && own.operations_examined == 1 &&
         report.capped_transfers == 0 &&
         (own.transfers_examined == 1 || own.transfers_examined == 0);
}

std::vector<Finding> causes_of(const JobSlowdown& slowdown, const Report& report,
                               std::optional<Report> detail) {
  std::vector<Finding> found = detail ? detail->diagnosis.findings : std::vector<Finding>{};
  std::erase_if(found,
                [](const Finding& each) { return !has_rate(each) || each.lost <= Seconds{0}; });
  for (Finding& each : found) {
    if (10 * detail->coverage.detail.length_ns() < 9 * slowdown.span.length_ns())
      each.evidence += fmt::format(" That is of {} of it.",
                                   to_text(from_ns(detail->coverage.detail.length_ns())));
  }
  // The emulator's workloads change their load on purpose, which only their transfers can show.
  const auto varies = [](const Section& each) { return each.is_open_loop || each.is_trial; };
  const bool trusts_windows =
      report.run.is_traced() || (std::ranges::none_of(report.sections, varies) &&
                                 (!detail || !detail->diagnosis.judged_links));
  if (found.empty() && trusts_windows) found = slowdown.findings;
  Seconds sum{0};
  for (const Finding& each : found) sum += each.lost;
  for (Finding& each : found) {
    each.lost = slowdown.lost *
                (sum > Seconds{0} ? each.lost / sum : 1.0 / static_cast<double>(found.size()));
    each.start_unix_ns = slowdown.span.start_ns;
    each.end_unix_ns = slowdown.span.end_ns;
  }
  return found;
}

}  // namespace

void add_slowdowns(Report& report, const Overview& overview, TimeSpan span,
                   const Examine& examine) {
  std::vector<Finding>& findings = report.diagnosis.findings;
  std::vector<JobSlowdown> slowdowns = find_job_slowdowns(overview, span);
  const bool is_whole = has_seen_all(report);
  std::erase_if(slowdowns, [&](const JobSlowdown& slowdown) {
    return std::ranges::any_of(findings, [&](const Finding& each) {
      const TimeSpan own{each.start_unix_ns.value_or(0), each.end_unix_ns.value_or(0)};
      return (is_whole || each.is_stop) &&
             2 * (own & slowdown.span).length_ns() > slowdown.span.length_ns();
    });
  });
  slowdowns.resize(std::min(slowdowns.size(), max_slowdowns));
  std::vector<Finding> added;
  for (std::size_t examined = 0; const JobSlowdown& slowdown : slowdowns) {
    const TimeSpan kept = overview.first_detail(slowdown.span);
    const bool looks = !kept.is_empty() && examined++ < max_examined;
    if (!looks && !report.run.is_traced()) continue;
    std::ranges::move(
        causes_of(slowdown, report, looks ? std::optional{examine(kept)} : std::nullopt),
        std::back_inserter(added));
  }
  // What a sample showed of the same has been scaled wrongly.
  std::erase_if(findings, [&](const Finding& finding) {
    const auto own = span_of(finding);
    TimeSpan all;
    for (const Finding& each : added) {
      if (own && ((each.cause == finding.cause && each.rank == finding.rank) ||
                  !(*span_of(each) & *own).is_empty()))
        all = all | *span_of(each);
    }
    return !all.is_empty() && own->start_ns > all.start_ns - slack_ns &&
           own->end_ns < all.end_ns + slack_ns;
  });
  std::ranges::move(added, std::back_inserter(findings));
  if (!added.empty())
    std::ranges::stable_sort(findings, std::greater{}, [](const Finding& each) {
      return std::pair{each.is_stop, each.lost};
    });
}

void replace_stops(Report& report, const Report& newest) {
  std::vector<Finding>& findings = report.diagnosis.findings;
  std::erase_if(findings, [](const Finding& each) { return each.is_stop; });
  std::ranges::copy_if(newest.diagnosis.findings, std::inserter(findings, findings.begin()),
                       &Finding::is_stop);
}

void note_coverage(Report& report) {
  const Coverage& coverage = report.coverage;
  if (!coverage.is_from_windows) return;
  std::vector<std::string> kept;
  for (const TimeSpan each : coverage.with_operations) kept.push_back(local_times(each));
  std::ranges::reverse(kept);
  report.notes.insert(
      report.notes.begin(),
      fmt::format("The tables are exact sums over windows of time, which have no percentiles and "
                  "no slowest "
                  "rank. All of the time was searched for slowdowns, and {} for what lasts. {}",
                  coverage.detail.is_empty() ? "none" : local_times(coverage.detail),
                  kept.empty() ? "The ranks have kept no detail in common."
                               : fmt::format("--last, or --from and --until, give the full tables "
                                             "of a short stretch within {}.",
                                             some_of(kept, 4))));
}

}  // namespace fabscope::windows
