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

/// Empty unless they come to half of what it cost.
std::vector<Finding> causes_in(const Report& detail, const JobSlowdown& slowdown) {
  if (detail.coverage.detail.is_empty()) return {};
  std::vector<Finding> found = detail.diagnosis.findings;
  std::erase_if(found, [](const Finding& each) { return !has_rate(each); });
  const Seconds examined = from_ns(detail.coverage.detail.length_ns());
  const double share = std::min(examined / from_ns(slowdown.span.length_ns()), 1.0);
  Seconds sum{0};
  for (Finding& each : found) {
    sum += each.lost;
    if (share < 0.9)
      each.evidence += fmt::format(" Those figures are from the {} of it that were kept in detail.",
                                   to_text(examined));
  }
  return sum > Seconds{0} && 2 * sum >= share * slowdown.lost ? found : std::vector<Finding>{};
}

class SlowdownCauses {
 public:
  SlowdownCauses(const Report& report, const Overview& overview, const Examine& examine)
      : is_traced_{report.run.is_traced()},
        // Only their transfers can tell a fault from a load that changes on purpose.
        is_steady_{std::ranges::none_of(
            report.sections,
            [](const Section& each) { return each.is_open_loop || each.is_trial; })},
        overview_{overview},
        examine_{examine} {}

  /// They share its cost.
  std::vector<Finding> of(const JobSlowdown& slowdown) {
    std::vector<Finding> found = find(slowdown);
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

 private:
  std::vector<Finding> find(const JobSlowdown& slowdown) {
    const std::vector<Finding>& by_windows = slowdown.findings;
    // The detail would add nothing.
    if (is_traced_ && !by_windows.empty() && by_windows.front().cause == Cause::straggler)
      return by_windows;
    const TimeSpan kept = overview_.first_detail(slowdown.span);
    if (kept.is_empty() || examined_++ >= max_examined)
      return is_traced_ ? by_windows : std::vector<Finding>{};
    const Report detail = examine_(kept);
    std::vector<Finding> found = causes_in(detail, slowdown);
    // By its transfers alone, a rank that has no part in a slow link seems to come late.
    if (is_traced_ && !by_windows.empty() && by_windows.front().rank)
      std::erase_if(found, [](const Finding& each) { return each.cause == Cause::straggler; });
    return found.empty() && (is_traced_ || (is_steady_ && !detail.diagnosis.judged_links))
               ? by_windows
               : found;
  }

  bool is_traced_, is_steady_;
  const Overview& overview_;
  const Examine& examine_;
  std::size_t examined_ = 0;
};

}  // namespace

void add_slowdowns(Report& report, const Overview& overview, TimeSpan span,
                   const Examine& examine) {
  std::vector<Finding>& findings = report.diagnosis.findings;
  std::vector<JobSlowdown> slowdowns = find_job_slowdowns(overview, span);
  const bool is_whole = has_seen_all(report);
  // Single transfers tell more than the rate of calls, which a host makes in bursts.
  if (is_whole && report.diagnosis.judged_links && !overview.has_timed_calls()) return;
  std::erase_if(slowdowns, [&](const JobSlowdown& slowdown) {
    return std::ranges::any_of(findings, [&](const Finding& each) {
      const TimeSpan own{each.start_unix_ns.value_or(0), each.end_unix_ns.value_or(0)};
      return (is_whole || each.is_stop) &&
             2 * (own & slowdown.span).length_ns() > slowdown.span.length_ns();
    });
  });
  slowdowns.resize(std::min(slowdowns.size(), max_slowdowns));
  std::vector<Finding> added;
  SlowdownCauses search{report, overview, examine};
  for (const JobSlowdown& slowdown : slowdowns)
    std::ranges::move(search.of(slowdown), std::back_inserter(added));
  // What a sample showed of the same has been scaled wrongly, or is only a part.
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

void add_lasting(Report& report, const Overview& overview) {
  const Coverage& coverage = report.coverage;
  std::vector<Finding>& findings = report.diagnosis.findings;
  const std::vector<Finding> late = find_lasting_stragglers(overview, coverage.span);
  // The ranks that it holds up come late to other calls.
  if (!late.empty())
    std::erase_if(findings, [](const Finding& each) { return each.cause == Cause::straggler; });
  for (Finding& each : findings) {
    if (has_rate(each)) {
      each.evidence += fmt::format(" That is of the newest {}, and it may have begun long before.",
                                   to_text(from_ns(coverage.detail.length_ns())));
    }
  }
  findings.insert(std::ranges::find(findings, false, &Finding::is_stop), late.begin(), late.end());
}

void replace_stops(Report& report, const Report& newest) {
  std::vector<Finding>& findings = report.diagnosis.findings;
  std::erase_if(findings, [](const Finding& each) { return each.is_stop; });
  std::ranges::copy_if(newest.diagnosis.findings, std::inserter(findings, findings.begin()),
                       &Finding::is_stop);
}

void note_coverage(Report& report) {
  const Coverage& coverage = report.coverage;
  std::vector<std::string> kept;
  for (const TimeSpan each : coverage.with_operations) {
    constexpr std::int64_t second_ns = 1'000'000'000;
    const TimeSpan whole_seconds{(each.start_ns / second_ns + 1) * second_ns,
                                 each.end_ns / second_ns * second_ns};
    if (!whole_seconds.is_empty()) kept.push_back(local_times(whole_seconds));
  }
  std::ranges::reverse(kept);
  report.notes.insert(
      report.notes.begin(),
      fmt::format("The tables are exact sums over windows of time, which have no percentiles and "
                  "no slowest "
                  "rank. All of the time was searched for slowdowns, and {} for what lasts. {}",
                  coverage.detail.is_empty() ? "none" : local_times(coverage.detail),
                  kept.empty() ? "The ranks have kept no whole second of detail in common."
                               : fmt::format("--last, or --from and --until, give the full tables "
                                             "of a short stretch within {}.",
                                             some_of(kept, 4))));
}

}  // namespace fabscope::windows
