#include <fmt/format.h>

#include <numeric>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/diagnosis/context.h"
#include "analysis/diagnosis/intervals.h"

namespace fabscope::causes {
namespace {

/// Each costs several passes over the phase.
constexpr std::size_t max_ranks_named = 16;

double usual_of(const std::map<int, double>& by_rank) {
  std::vector<double> values;
  values.reserve(by_rank.size());
  for (const auto& entry : by_rank) values.push_back(entry.second);
  std::ranges::sort(values, std::greater{});
  return values[values.size() / 2];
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

/// A first step is late against another rank's clock, which may be off by as much.
double gap_ns(const Context& context, std::size_t step) {
  const Step& own = context.phase.steps[step];
  const double ns = context.model.gap_ns(step);
  const bool is_within_error =
      own.previous == none && own.after == none && !context.report.run.is_traced() &&
      ns < static_cast<double>(context.clocks.error_ns(own.rank, own.rank));
  return is_within_error ? 0 : ns;
}

double delay_of(const Context& context, std::size_t step) {
  return gap_ns(context, step) + overrun_ns(context, step);
}

/// Those of `min_ns` and more.
std::map<int, Delays> delays_of(const Context& context, double min_ns) {
  const std::vector<Step>& steps = context.phase.steps;
  std::map<int, Delays> delays;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    Delays& own = delays[steps[i].rank];
    own.computes |= !steps[i].communicates;
    own.min_ns = min_ns;
    const double delay_ns = delay_of(context, i);
    if (delay_ns == 0 || delay_ns < min_ns) continue;
    own.gaps_ns += gap_ns(context, i);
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
    if (totals[computes].size() > 1) usual_ns[computes] = usual_of(totals[computes]);
  }
  for (auto& [rank, own] : delays) own.usual_ns = usual_ns[own.computes];
  // The flows of a fabric test start only once.
  const bool starts_once = context.report.is_trial(context.phase.name);
  std::erase_if(delays, [&](const auto& entry) {
    const Delays& own = entry.second;
    const std::vector<double> notable = own.notable_ns();
    return own.total_ns() < thresholds.rank_outlier * own.usual_ns ||
           Seconds{(own.total_ns() - own.usual_ns) / 1e9} < context.minimum ||
           (static_cast<double>(notable.size()) < thresholds.min_delays && !starts_once &&
            (context.report.run.is_traced() ||
             std::reduce(notable.begin(), notable.end()) < 1e9 * thresholds.long_delay_s)) ||
           (totals[own.computes].size() == 1 && median(notable) < 1e9 * thresholds.lone_delay_s);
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
  unusual.merge(outliers_of(delays_of(context, 2 * usual_of(longest)), context));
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
  finding.data = {
      {overruns ? "compute_overruns" : "late_starts", static_cast<double>(notable.size())},
      {"typical_delay_s", median(notable) / 1e9},
      {"delay_s", delays.total_ns() / 1e9},
      {"median_rank_s", delays.usual_ns / 1e9}};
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
  finding.data = {{"awaited_cts_s", sums.held_ns / 1e9},
                  {"unread_s", sums.unread_ns / 1e9},
                  {"median_rank_s", usual_ns / 1e9}};
  finding.next_check =
      "Check that its proxy thread has a core of its own, on the NIC's NUMA node, and its PCIe "
      "link (`fabscope doctor`).";
  return finding;
}

}  // namespace

Candidates find_host_stalls(const Context& context) {
  std::map<std::string, std::vector<int>> hosts;
  for (const auto& entry : context.places.stalls())
    hosts[context.places.host_of(entry.first)].push_back(entry.first);
  // What stops many at once, as a hypervisor does, is one cause.
  if (hosts.size() > max_ranks_named) hosts = {{"", {}}};
  const std::vector<Step>& steps = context.phase.steps;
  Candidates all;
  for (const auto& [host, ranks] : hosts) {
    std::vector<Interval> stalls;
    std::pair<std::int64_t, int> longest{0, 0};
    for (const auto& [rank, own] : context.places.stalls()) {
      if (!host.empty() && std::ranges::count(ranks, rank) == 0) continue;
      const std::int64_t shift_ns = context.clocks.shift_ns(rank);
      for (const auto& [from, to] : own) stalls.emplace_back(from + shift_ns, to + shift_ns);
      longest = std::max(longest, {length_ns(own), rank});
    }
    stalls = merged(std::move(stalls));
    Candidate candidate{context.places.finding_at(Cause::host_stall, longest.second, none),
                        CriticalPathModel::Times(steps.size()),
                        CriticalPathModel::Times(steps.size()), Candidate::Delays::overlap};
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const Step& step = steps[i];
      const auto before = [&, shift_ns = context.clocks.shift_ns(step.rank)](std::int64_t end_ns,
                                                                             std::int64_t ns) {
        return static_cast<double>(overlap_ns(stalls, {end_ns + shift_ns - ns, end_ns + shift_ns}));
      };
      const bool is_own = host.empty() || std::ranges::count(ranks, step.rank) > 0;
      // In a traced job it also seems late if it got through while the others were caught.
      const std::int64_t more_ns = context.report.run.is_traced() ? step.work_ns + step.gap_ns : 0;
      candidate.gaps[i] = before(step.start_ns + more_ns, step.gap_ns + more_ns);
      if (is_own || step.communicates) candidate.works[i] = before(step.end_ns, step.work_ns);
    }
    candidate.max_lost = from_ns(length_ns(stalls));
    Finding& finding = candidate.finding;
    finding.summary = ranks.size() == 1 ? fmt::format("rank {}'s process standing still", ranks[0])
                      : host.empty()    ? "processes standing still on many hosts"
                                        : fmt::format("the processes on {} standing still", host);
    finding.data = {{"stalls", static_cast<double>(stalls.size())},
                    {"stalled_s", static_cast<double>(length_ns(stalls)) / 1e9}};
    if (const auto stolen = context.report.setup.stolen; stolen > Seconds{0})
      finding.data.push_back({"stolen_s", stolen->count()});
    finding.next_check =
        "Check what stopped or starved it: a signal or a debugger, its cgroup's CPU limit, "
        "swapping, or a hypervisor.";
    all.push_back(std::move(candidate));
  }
  return all;
}

Candidates find_stragglers(const Context& context) {
  const std::vector<Step>& steps = context.phase.steps;
  Candidates all;
  const std::map<int, Delays> unusual = unusual_delays(context);
  std::vector<std::pair<int, Delays>> worst_first{unusual.begin(), unusual.end()};
  std::ranges::stable_sort(worst_first, std::greater{},
                           [](const auto& each) { return each.second.total_ns(); });
  for (const auto& [rank, own] : worst_first) {
    // Those past the most are charged to the last.
    if (all.size() < max_ranks_named) {
      all.push_back({straggler(context, rank, own), CriticalPathModel::Times(steps.size()),
                     CriticalPathModel::Times(steps.size())});
    }
    const double share = 1 - own.usual_ns / own.total_ns();
    for (std::size_t i = 0; i < steps.size(); ++i) {
      if (steps[i].rank != rank || delay_of(context, i) < std::max(own.min_ns, 1.0)) continue;
      all.back().gaps[i] = share * gap_ns(context, i);
      all.back().works[i] = share * overrun_ns(context, i);
    }
  }
  for (Candidate& each : all) {
    if (!context.report.run.is_traced()) pass_down_chains(context.phase, each.gaps, each.works);
  }
  return all;
}

Candidates find_slow_receivers(const Context& context) {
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
  const double usual_ns = totals.size() < 2 ? 0 : usual_of(totals);
  Candidates all;
  for (const auto& entry : totals) {
    const int rank = entry.first;
    const Receiving& sums = ranks[rank];
    if (all.size() == max_ranks_named || entry.second < thresholds.rank_outlier * usual_ns ||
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
                 std::clamp<double>(deficit_ns(matched, context), 0, matched.held_ns);
        });
    all.push_back(
        {slow_receiver(context, rank, sums, usual_ns * static_cast<double>(sums.senders.size())),
         {},
         claims,
         Candidate::Delays::overlap});
    all.back().may_be_symptom = true;  // A rank that is held up posts its buffers late too.
  }
  return all;
}

}  // namespace fabscope::causes
