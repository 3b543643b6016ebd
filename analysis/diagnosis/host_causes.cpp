#include <fmt/format.h>

#include <numeric>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/diagnosis/context.h"
#include "analysis/diagnosis/intervals.h"
#include "analysis/render/format.h"

namespace fabscope::causes {
namespace {

/// A rank stands out if it has this many times the median rank's delay.
constexpr double outlier_factor = 3;
/// Fewer delays than this are a finding only if they add up to much: the scheduler makes short
/// ones. In a traced job they never are, since it starts up and saves checkpoints.
constexpr int min_repeats = 3;
constexpr double long_delay_ns = 250e6;
/// What the delays of a rank must be if there is no other like it.
constexpr double lone_delay_ns = 10e6;

std::string in_words(double ns) { return to_text(Seconds{ns / 1e9}); }

/// The median rank's. Ranks that share a CPU are delayed together, so there it is higher up.
double usual_of(const std::map<int, double>& by_rank, const Places& places) {
  std::vector<double> values;
  values.reserve(by_rank.size());
  for (const auto& entry : by_rank) values.push_back(entry.second);
  std::ranges::sort(values, std::greater{});
  return values[places.ranks_share_cpus() ? (values.size() + 3) / 4 : values.size() / 2];
}

struct Delays {
  double gaps_ns = 0, overruns_ns = 0, longest_ns = 0;
  std::vector<double> each_ns;
  double min_ns = 0;  ///< Shorter ones are left out.
  bool computes = false;
  double usual_ns = 0;  ///< The total of a rank like it.

  [[nodiscard]] double total_ns() const { return gaps_ns + overruns_ns; }
  /// Those that are not dwarfed by the longest.
  [[nodiscard]] std::vector<double> notable_ns() const {
    std::vector<double> notable = each_ns;
    std::erase_if(notable, [&](double delay_ns) { return delay_ns < longest_ns / 8; });
    return notable;
  }
};

double overrun_ns(const Context& context, std::size_t step) {
  const Step& own = context.phase.steps[step];
  return own.communicates || own.is_kernel ? 0 : context.model.excess_ns(step);
}

/// Those of `min_ns` and more.
std::map<int, Delays> delays_of(const Context& context, double min_ns) {
  const std::vector<Step>& steps = context.phase.steps;
  std::map<int, Delays> delays;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    Delays& own = delays[steps[i].rank];
    own.computes |= !steps[i].communicates;
    own.min_ns = min_ns;
    const double delay_ns = context.model.gap_ns(i) + overrun_ns(context, i);
    if (delay_ns < min_ns) continue;
    own.gaps_ns += context.model.gap_ns(i);
    own.overruns_ns += overrun_ns(context, i);
    own.each_ns.push_back(delay_ns);
    own.longest_ns = std::max(own.longest_ns, delay_ns);
  }
  return delays;
}

/// Ranks that compute are compared with each other, and so are those that do not.
std::map<int, Delays> outliers_of(std::map<int, Delays> delays, const Context& context) {
  std::array<std::map<int, double>, 2> totals;
  for (const auto& [rank, own] : delays) totals[own.computes][rank] = own.total_ns();
  std::array<double, 2> usual_ns{};
  for (const bool computes : {false, true}) {
    if (totals[computes].size() > 1)
      usual_ns[computes] = usual_of(totals[computes], context.places);
  }
  for (auto& [rank, own] : delays) own.usual_ns = usual_ns[own.computes];
  std::erase_if(delays, [&](const auto& entry) {
    const Delays& own = entry.second;
    const std::vector<double> notable = own.notable_ns();
    return own.total_ns() < outlier_factor * own.usual_ns ||
           Seconds{(own.total_ns() - own.usual_ns) / 1e9} < context.minimum ||
           (std::ssize(notable) < min_repeats &&
            (context.report.run.is_traced() ||
             std::reduce(notable.begin(), notable.end()) < long_delay_ns)) ||
           (totals[own.computes].size() == 1 && median(notable) < lone_delay_ns);
  });
  return delays;
}

/// A rank stands out by all its delays, or by some that are far longer than any of the usual
/// rank's, which many short ones would drown.
std::map<int, Delays> unusual_delays(const Context& context) {
  std::map<int, Delays> all = delays_of(context, 0);
  if (all.size() < 2) return {};
  std::map<int, double> longest;
  for (const auto& [rank, own] : all) longest[rank] = own.longest_ns;
  std::map<int, Delays> unusual = outliers_of(std::move(all), context);
  unusual.merge(outliers_of(delays_of(context, 2 * usual_of(longest, context.places)), context));
  return unusual;
}

/// Down a chain, a rank waits for a late one that it has no transfer with.
void pass_down_chains(const Phase& phase, const CriticalPathModel::Times& gaps,
                      CriticalPathModel::Times& works) {
  for (const std::vector<std::int32_t>& members : phase.instances) {
    double delay_ns = 0;
    for (const std::int32_t member : members) {
      const std::int32_t before = phase.steps[member].previous;
      const bool follows_compute = before != none && !phase.steps[before].communicates;
      delay_ns = std::max(delay_ns, gaps[member] + (follows_compute ? works[before] : 0));
    }
    for (const std::int32_t member : members) {
      if (!phase.steps[member].waits_for_members) works[member] = delay_ns;
    }
  }
}

Finding straggler(const Context& context, int rank, const Delays& delays) {
  Finding finding = context.places.finding_at(Cause::straggler, rank, context.places.port_of(rank));
  const bool overruns = delays.overruns_ns > delays.gaps_ns;
  const std::vector<double> notable = delays.notable_ns();
  finding.summary = fmt::format("rank {} arriving late", rank);
  finding.evidence = fmt::format(
      "{} {}, typically by {}: {} in all, against {} on the median rank.",
      overruns                         ? "Its compute overran"
      : context.report.run.is_traced() ? "It entered a collective after most of the members"
                                       : "It started an operation late",
      counted(std::ssize(notable), "time"), in_words(median(notable)), in_words(delays.total_ns()),
      in_words(delays.usual_ns));
  finding.next_check =
      overruns ? "Check its GPU's clocks and throttling (`nvidia-smi -q -d PERFORMANCE`), and what "
                 "else runs on its GPU and CPUs."
               : "Check what the rank does between operations: its share of the work, data "
                 "loading, garbage collection, and what else runs on its GPU and CPUs.";
  return finding;
}

struct Receiving {
  double held_ns = 0, unread_ns = 0;
  double blocked_ns = 0;  ///< Its own sends, by their receivers or the network.
  std::set<int> senders;
  int port = none;

  /// In a ring, a rank that cannot send on has no room to receive.
  [[nodiscard]] double own_ns() const { return std::max(held_ns - blocked_ns, 0.0) + unread_ns; }
};

Finding slow_receiver(const Context& context, int rank, const Receiving& sums, double usual_ns) {
  Finding finding = context.places.finding_at(Cause::slow_receiver, rank, sums.port);
  finding.direction = "rx";
  if (sums.senders.size() == 1) finding.peer = *sums.senders.begin();
  finding.summary = fmt::format("rank {} being slow to receive", rank);
  finding.evidence = fmt::format(
      "Over {}, sends were ready for {} with nothing under way and no clear-to-send, and data "
      "that had arrived lay unnoticed for {}. The median rank has {} of both.",
      counted(std::ssize(sums.senders), "sender"), in_words(sums.held_ns), in_words(sums.unread_ns),
      in_words(usual_ns));
  finding.next_check =
      "Check that its proxy thread has a core of its own, on the NIC's NUMA node, and its PCIe "
      "link (`fabscope doctor`).";
  return finding;
}

}  // namespace

std::vector<Finding> find_stragglers(const Context& context) {
  const std::vector<Step>& steps = context.phase.steps;
  const std::map<int, Delays> delays = unusual_delays(context);
  if (delays.empty()) return {};

  // All at once, since each would hide the others.
  CriticalPathModel::Times gaps(steps.size());
  CriticalPathModel::Times works(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (!delays.contains(steps[i].rank)) continue;
    const Delays& own = delays.at(steps[i].rank);
    if (context.model.gap_ns(i) + overrun_ns(context, i) < own.min_ns) continue;
    const double unusual = 1 - own.usual_ns / own.total_ns();
    gaps[i] = unusual * context.model.gap_ns(i);
    works[i] = unusual * overrun_ns(context, i);
  }
  if (!context.report.run.is_traced()) pass_down_chains(context.phase, gaps, works);
  const Seconds lost = context.model.shorten(gaps, works, context.minimum);
  if (lost < context.minimum) return {};
  double all_ns = 0;
  for (const auto& entry : delays) all_ns += entry.second.total_ns();
  std::vector<Finding> findings;
  findings.reserve(delays.size());
  for (const auto& [rank, own] : delays) {
    findings.push_back(straggler(context, rank, own));
    findings.back().lost = lost * own.total_ns() / all_ns;
    context.model.date(findings.back());
  }
  return findings;
}

std::vector<Finding> find_slow_receivers(const Context& context) {
  std::map<int, Receiving> ranks;
  for (const MatchedTransfer& matched : context.matches) {
    Receiving& sums = ranks[matched.to];
    sums.held_ns += static_cast<double>(matched.held_ns);
    sums.unread_ns += static_cast<double>(matched.unread_ns);
    sums.senders.insert(matched.from);
    sums.port = matched.rx;
    ranks[matched.from].blocked_ns +=
        static_cast<double>(matched.held_ns + matched.cts_in_flight_ns) +
        std::max(deficit_ns(matched, context), 0.0);
  }
  std::map<int, double> totals;
  for (const auto& [rank, sums] : ranks) {
    if (!sums.senders.empty())
      totals[rank] = sums.own_ns() / static_cast<double>(sums.senders.size());
  }
  const double usual_ns = totals.size() < 2 ? 0 : usual_of(totals, context.places);
  std::vector<Finding> findings;
  for (const auto& entry : totals) {
    const int rank = entry.first;
    const Receiving& sums = ranks[rank];
    if (entry.second < outlier_factor * usual_ns ||
        Seconds{sums.own_ns() / 1e9} < context.minimum * context.share_examined)
      continue;
    // Unread data is what waiting for a CPU looks like, and a lone receiver has no peer to go by.
    if (sums.held_ns < sums.unread_ns && (context.places.ranks_share_cpus() || totals.size() < 2))
      continue;
    const double own_share = sums.own_ns() / (sums.held_ns + sums.unread_ns);
    const auto claims = context.model.claims(
        context.matches, CriticalPathModel::Spread::sum, [&](const MatchedTransfer& matched) {
          if (matched.to != rank) return 0.0;
          return own_share * static_cast<double>(matched.held_ns + matched.unread_ns) +
                 std::max(deficit_ns(matched, context), 0.0);
        });
    if (const Seconds lost = context.model.shorten({}, claims, context.minimum);
        lost >= context.minimum) {
      findings.push_back(
          slow_receiver(context, rank, sums, usual_ns * static_cast<double>(sums.senders.size())));
      findings.back().lost = lost;
      context.model.date(findings.back());
    }
  }
  return findings;
}

}  // namespace fabscope::causes
