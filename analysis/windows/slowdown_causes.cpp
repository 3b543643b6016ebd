#include "analysis/windows/slowdown_causes.h"

#include <fmt/format.h>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/diagnosis/hangs.h"
#include "analysis/diagnosis/places.h"
#include "analysis/render/format.h"
#include "plugin/record/slowdowns.h"

namespace fabscope::windows {
namespace {

/// A rank that lost under this share of what most did has not waited.
constexpr double max_share_of_late = 1.0 / 3;
/// A slowdown with no place may be a busy host's noise, unless it is this bad.
constexpr double min_unplaced_ns = 3e9, min_unplaced_times_usual = 1.5;

constexpr std::int64_t min_lasting_part_ns = 2'000'000'000;

/// One rank in a stretch.
struct Share {
  Share(int rank, const RankOverview& own, TimeSpan span) : rank{rank}, own{&own} {
    std::map<std::int32_t, double> by_connection;
    for (const Pace& pace : own.paces) {
      const TimeSpan both = pace & span;
      if (both.is_empty()) continue;
      const double part =
          static_cast<double>(both.length_ns()) / static_cast<double>(pace.length_ns());
      busy_ns += part * pace.busy_ns;
      excess_ns += part * pace.excess_ns;
      checkpoint_ns += part * pace.checkpoint_ns;
      send_excess_ns += part * pace.send_excess_ns;
      max_ns = std::max(max_ns, part * pace.max_ns);
      if (pace.connection != trace::unknown)
        by_connection[pace.connection] += part * pace.send_excess_ns;
    }
    const auto slowest =
        std::ranges::max_element(by_connection, {}, [](const auto& each) { return each.second; });
    if (slowest != by_connection.end()) link = &own.links.at(slowest->first);
  }

  int rank;
  const RankOverview* own;
  double busy_ns = 0, excess_ns = 0, max_ns = 0, checkpoint_ns = 0, send_excess_ns = 0;
  const RankOverview::Link* link = nullptr;  ///< Its slowest.
};

/// The ranks' own, joined where they overlap.
struct Seen {
  TimeSpan with_margins;
  std::vector<std::int64_t> starts_ns, ends_ns;
};

std::vector<Seen> seen_by_ranks(const Overview& overview) {
  std::vector<spool::Slowdown> all;
  const bool by_times = overview.has_timed_calls();
  for (const auto& [rank, own] : overview.ranks) {
    if (own.has_timed_calls != by_times) continue;
    const std::vector<TimeSpan> spans{own.paces.begin(), own.paces.end()};
    std::vector<double> excess_ns(spans.size());
    std::ranges::transform(own.paces, excess_ns.begin(), &Pace::excess_ns);
    std::ranges::copy(spool::find_slowdowns(spans, excess_ns), std::back_inserter(all));
  }
  std::ranges::sort(all, {}, &TimeSpan::start_ns);
  std::vector<Seen> joined;
  for (std::int64_t end_ns = 0; const spool::Slowdown& each : all) {
    if (each.start_ns >= end_ns) joined.emplace_back();
    end_ns = std::max(end_ns, each.end_ns);
    joined.back().with_margins = joined.back().with_margins | each | each.with_margins;
    joined.back().starts_ns.push_back(each.start_ns);
    joined.back().ends_ns.push_back(each.end_ns);
  }
  return joined;
}

std::string in_words(double ns) { return to_text(Seconds{ns / 1e9}); }

class Explanation {
 public:
  Explanation(const Overview& overview, TimeSpan span) : overview_{overview} {
    const bool by_times = overview.has_timed_calls();
    for (const auto& [rank, own] : overview.ranks) {
      const Share share{rank, own, span};
      if (share.busy_ns > 0 && own.has_timed_calls == by_times) shares_.push_back(share);
    }
    std::ranges::sort(shares_, std::greater{}, &Share::excess_ns);
    if (shares_.empty()) return;
    const auto waited = std::ranges::count_if(shares_, [&](const Share& each) {
      return 2 * each.excess_ns >= shares_.front().excess_ns;
    });
    usual_ = &shares_[std::max<std::ptrdiff_t>(waited - 1, 0) / 2];
    for (const Share& each : shares_) {
      if (each.excess_ns < max_share_of_late * usual_->excess_ns) late_.push_back(&each);
    }
  }

  [[nodiscard]] double lost_ns() const { return usual_ ? usual_->excess_ns : 0; }

  /// The same waits pass for `watch`.
  [[nodiscard]] bool is_pause(TimeSpan span) const {
    const auto saves = [&](const Share* each) { return 2 * each->checkpoint_ns >= lost_ns(); };
    if (usual_->max_ns >= 1e9 && std::ranges::any_of(late_, saves)) return true;
    const std::vector<Pace>& paces = usual_->own->paces;
    const auto first_call =
        std::ranges::find_if(paces, [](const Pace& pace) { return pace.calls > 0; });
    const bool starts_up = first_call == paces.end() ||
                           span.start_ns - first_call->start_ns < causes::first_patience_ns;
    // Without times, the first call's connecting looks like any other fall in the rate.
    if (!usual_->own->has_timed_calls &&
        (first_call == paces.end() || span.start_ns <= first_call->end_ns))
      return true;
    return is_few_waits() && (starts_up || usual_->max_ns < causes::routine_patience_ns);
  }

  [[nodiscard]] std::vector<Finding> findings() const {
    const std::optional<Finding> link = slow_link();
    // Ranks of several hosts that did not wait may have had no part in it. And a rank that stands
    // still holds up the sends to it.
    const auto is_suspect = [&](const Share* late) {
      return late->own->host == late_.front()->own->host &&
             (!link || link->rank == late->rank || link->peer == late->rank);
    };
    if (!late_.empty() && 2 * late_.size() <= shares_.size() &&
        std::ranges::all_of(late_, is_suspect)) {
      std::vector<Finding> all(late_.size(), {Cause::straggler});
      std::ranges::transform(late_, all.begin(),
                             [&](const Share* late) { return straggler(*late); });
      return all;
    }
    if (link) return {*link};
    if (!late_.empty() || !usual_->own->has_timed_calls || lost_ns() < min_unplaced_ns ||
        usual_->busy_ns < min_unplaced_times_usual * (usual_->busy_ns - lost_ns()))
      return {};
    return {
        {.cause = Cause::slow_link,
         .summary = "slow transfers at an unknown place",
         .evidence = fmt::format("Every rank's calls took longer, by {}, so none came late. No one "
                                 "link stands out.",
                                 in_words(lost_ns())),
         .next_check = "Check the switches' counters and the hosts' logs for that time.",
         .alternatives = {{Cause::straggler, std::nullopt,
                           "a GPU or a host that was slow within the calls",
                           "Look for throttling and Xid errors in the hosts' `dmesg`."}}}};
  }

 private:
  [[nodiscard]] bool is_few_waits() const { return spool::is_few_waits(lost_ns(), usual_->max_ns); }

  [[nodiscard]] Finding straggler(const Share& late) const {
    return {.cause = Cause::straggler,
            .rank = late.rank,
            .host = late.own->host,
            .summary = fmt::format("rank {} arriving late", late.rank),
            .evidence = fmt::format(
                "Over the whole slowdown, the calls of {} took {} longer than usual{}, and its own "
                "only {}.",
                counted(std::ssize(shares_) - std::ssize(late_), "other rank"), in_words(lost_ns()),
                is_few_waits() ? ", with one wait of " + in_words(usual_->max_ns) : "",
                in_words(1e3 * std::round(std::max(late.excess_ns, 0.0) / 1e3))),
            .next_check =
                "Check what the rank did then: data loading, garbage collection, and what "
                "else ran on its GPU and CPUs."};
  }

  /// At the rank that all slow connections have in common.
  [[nodiscard]] std::optional<Finding> slow_link() const {
    std::vector<const Share*> slow;
    for (const Share& each : shares_) {
      if (each.link && each.send_excess_ns >= max_share_of_late * lost_ns()) slow.push_back(&each);
    }
    if (slow.empty()) return std::nullopt;
    const Share& first = *slow.front();
    for (const int rank : {first.rank, first.link->peer}) {
      const auto has_it = [&](const Share* each) {
        return each->rank == rank || each->link->peer == rank;
      };
      if (!overview_.ranks.contains(rank) || !std::ranges::all_of(slow, has_it)) continue;
      Finding finding{
          .cause = Cause::slow_link, .rank = rank, .host = overview_.ranks.at(rank).host};
      const auto sender = std::ranges::find(slow, rank, &Share::rank);
      finding.direction = sender == slow.end() ? "rx" : slow.size() == 1 ? "tx" : "both";
      if (sender != slow.end()) finding.device = (*sender)->link->device;
      const int other = rank == first.rank ? first.link->peer : first.rank;
      const auto is_with_other = [&](const Share* each) {
        return each->rank == other || each->link->peer == other;
      };
      if (overview_.ranks.contains(other) && std::ranges::all_of(slow, is_with_other)) {
        finding.peer = other;
        finding.alternatives = {
            {Cause::slow_link, other, "the other end's link, or one between them",
             "Run `alltoall` on three hosts or more.", overview_.ranks.at(other).host}};
      }
      finding.summary = causes::link_of(finding) + " running slow";
      finding.evidence = fmt::format(
          "Sends from rank {} to rank {} took {} longer than usual, and the ranks lost {}.",
          first.rank, first.link->peer, in_words(first.send_excess_ns), in_words(lost_ns()));
      finding.next_check = "Check that port's counters and its switch's log for that time.";
      return finding;
    }
    return std::nullopt;
  }

  const Overview& overview_;
  std::vector<Share> shares_;
  const Share* usual_ = nullptr;
  std::vector<const Share*> late_;
};

}  // namespace

std::vector<JobSlowdown> find_job_slowdowns(const Overview& overview, TimeSpan span) {
  std::vector<JobSlowdown> all;
  for (const Seen& seen : seen_by_ranks(overview)) {
    const TimeSpan whole{median(seen.starts_ns), median(seen.ends_ns)};
    if ((whole & span).is_empty()) continue;
    const Explanation explanation{overview, seen.with_margins};
    if (explanation.lost_ns() <= 0 || explanation.is_pause(whole)) continue;
    const double part =
        static_cast<double>((whole & span).length_ns()) / static_cast<double>(whole.length_ns());
    all.push_back(
        {whole & span, Seconds{part * explanation.lost_ns() / 1e9}, explanation.findings()});
  }
  std::ranges::stable_sort(all, std::greater{}, &JobSlowdown::lost);
  return all;
}

std::vector<Finding> find_lasting_stragglers(const Overview& overview, TimeSpan span) {
  constexpr std::int64_t parts = 8;
  constexpr double min_share = 0.04;
  const std::int64_t part_ns = span.length_ns() / parts;
  std::map<std::uint64_t, std::vector<int>> by_calls;
  for (const auto& [rank, own] : overview.ranks) {
    if (own.has_timed_calls && part_ns >= min_lasting_part_ns)
      by_calls[own.sorts_of_calls].push_back(rank);
  }
  std::vector<Finding> findings;
  for (const auto& [sorts, ranks] : by_calls) {
    std::vector<std::vector<double>> shares(ranks.size());
    for (std::int64_t start_ns = span.start_ns; start_ns + part_ns <= span.end_ns;
         start_ns += part_ns) {
      std::vector<double> held_ns;
      held_ns.reserve(ranks.size());
      for (const int rank : ranks)
        held_ns.push_back(
            Share{rank, overview.ranks.at(rank), {start_ns, start_ns + part_ns}}.busy_ns);
      std::vector<double> sorted = held_ns;
      std::ranges::sort(sorted);
      for (std::size_t i = 0; i < ranks.size(); ++i)
        shares[i].push_back((sorted[sorted.size() / 2] - held_ns[i]) /
                            static_cast<double>(part_ns));
    }
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      std::ranges::sort(shares[i]);
      // Start-up and the job's end may each take a part.
      if (shares[i].at(2) < min_share) continue;
      const double share = median(shares[i]);
      findings.push_back(
          {.cause = Cause::straggler,
           .rank = ranks[i],
           .host = overview.ranks.at(ranks[i]).host,
           .lost = share * from_ns(span.length_ns()),
           .summary = fmt::format("rank {} arriving late", ranks[i]),
           .evidence = fmt::format(
               "All along, the median rank spent {} of the time longer in the same calls.",
               percent(share)),
           .next_check = "Check its GPU's clocks and throttling, its share of the work, and its "
                         "data loading.",
           .start_unix_ns = span.start_ns,
           .end_unix_ns = span.end_ns});
    }
  }
  std::ranges::stable_sort(findings, std::greater{}, &Finding::lost);
  return findings;
}

}  // namespace fabscope::windows
