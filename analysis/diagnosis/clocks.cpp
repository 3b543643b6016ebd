#include "analysis/diagnosis/clocks.h"

#include <fmt/format.h>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/diagnosis/intervals.h"
#include "analysis/render/format.h"

namespace fabscope::causes {
namespace {

/// Beyond the clocks' own error bounds.
constexpr std::int64_t margin_ns = 50'000;
/// NTP slews a clock by up to 500 ppm, and two may go opposite ways.
constexpr std::int64_t ns_per_ns_of_slew = 1000;
constexpr std::size_t min_causality_violations = 3;
constexpr std::int64_t min_early_returns = 6;

std::string ahead_or_behind(std::int64_t ns) {
  return to_text(from_ns(std::abs(ns))) + (ns > 0 ? " ahead" : " behind");
}

/// The kernel stamps an arrival late if it joins later packets to it, but by ever different times.
/// A wrong clock makes many acknowledgements early by the same.
std::vector<std::int64_t> steadily_early(const std::vector<std::int64_t>& returns_ns,
                                         std::int64_t tolerance_ns) {
  std::vector<std::int64_t> early;
  std::ranges::copy_if(returns_ns, std::back_inserter(early),
                       [&](std::int64_t time_ns) { return time_ns < -tolerance_ns; });
  if (early.empty()) return early;
  const std::int64_t usual_ns = median(early);
  std::erase_if(early,
                [&](std::int64_t time_ns) { return std::abs(time_ns - usual_ns) > margin_ns; });
  if (std::ssize(early) < std::max(min_early_returns, std::ssize(returns_ns) / 3)) early.clear();
  return early;
}

}  // namespace

void Clocks::add_rank(int rank, const trace::RankTrace& trace) {
  Clock& clock = clocks_[rank];
  const std::int64_t zero_ns = trace.integer("clock_zero_unix_ns");
  if (trace.clock.empty()) {
    clock.group = hosts_.try_emplace(trace.text("host"), hosts_.size() + 1).first->second;
    if (!zero_unix_ns_) zero_unix_ns_ = zero_ns;
    if (clock.group > 1) clock.shift_ns = zero_ns - *zero_unix_ns_;
  } else {
    clock.wall_ns = zero_ns - trace.clock.front().offset_ns;
    check_alignments(rank, trace);
  }
  const std::string transport = trace.text("transport");
  sends_wait_for_cts_ &= transport == "tcp" || transport == "verbs";
  ptp_was_disproved_ |= !trace.text("clock_fallback").empty();
}

void Clocks::check_alignments(int rank, const trace::RankTrace& trace) {
  Clock& clock = clocks_[rank];
  const trace::ClockRow* before = &trace.clock.front();
  for (const trace::ClockRow& row : trace.clock) {
    clock.error_ns = std::max(clock.error_ns, row.error_ns);
    const std::int64_t jump_ns = row.offset_ns - before->offset_ns;
    const std::int64_t between_ns = row.local_ns - before->local_ns;
    if (clock.summary.empty() && std::abs(jump_ns) > row.error_ns + before->error_ns + margin_ns +
                                                         between_ns / ns_per_ns_of_slew) {
      worst_skew_ns_ = std::max(worst_skew_ns_, std::abs(jump_ns));
      clock.summary = fmt::format("rank {}'s clock, which jumped by {}", rank,
                                  to_text(from_ns(std::abs(jump_ns))));
      clock.evidence = fmt::format(
          "Its offset from rank 0's changed by that much between two alignments {} apart, which "
          "is more than drift can do.",
          to_text(from_ns(between_ns)));
    }
    before = &row;
  }
}

void Clocks::check_wall_clocks() {
  std::vector<std::int64_t> walls_ns;
  for (const auto& [rank, clock] : clocks_) {
    if (clock.wall_ns) walls_ns.push_back(*clock.wall_ns);
  }
  if (!ptp_was_disproved_ || walls_ns.empty()) return;
  const std::int64_t usual_ns = walls_ns.size() > 2 ? median(walls_ns) : walls_ns.front();
  for (auto& [rank, clock] : clocks_) {
    const std::int64_t ahead_ns = clock.wall_ns.value_or(usual_ns) - usual_ns;
    if (std::abs(ahead_ns) <= 2 * clock.error_ns + margin_ns || !clock.summary.empty()) continue;
    clock.summary =
        fmt::format("rank {}'s wall clock, which is {}", rank, ahead_or_behind(ahead_ns));
    clock.evidence = "Round trips disproved the bound that --ptp gave, so they aligned the clocks.";
  }
}

std::int64_t Clocks::tolerance_ns(int rank, int other) const {
  return error_ns(rank, other) + margin_ns;
}

void Clocks::add(const Sighting& sighting) {
  // Another plugin need not wait for CTS messages, and may give two connections one identity.
  if (!sends_wait_for_cts_ || !are_comparable(sighting.sender, sighting.receiver)) return;
  Flow& flow = flows_[{sighting.sender, sighting.receiver}];
  if (sighting.return_ns) flow.returns_ns.push_back(*sighting.return_ns);
  // A receive ends after its send was posted, and a send after its receive was.
  const std::int64_t tolerance = tolerance_ns(sighting.sender, sighting.receiver);
  if (sighting.sent_from_ns - sighting.received_by_ns > tolerance)
    flow.causality_violations_ns.push_back(sighting.sent_from_ns - sighting.received_by_ns);
  if (sighting.received_from_ns - sighting.sent_by_ns > tolerance)
    flow.causality_violations_ns.push_back(sighting.sent_by_ns - sighting.received_from_ns);
}

std::map<int, Clocks::Suspicion> Clocks::suspicions() const {
  std::map<int, Suspicion> all;
  for (const auto& [ends, flow] : flows_) {
    const auto [sender, receiver] = ends;
    std::vector<std::int64_t> signs =
        steadily_early(flow.returns_ns, tolerance_ns(sender, receiver));
    signs.insert(signs.end(), flow.causality_violations_ns.begin(),
                 flow.causality_violations_ns.end());
    if (signs.size() < min_causality_violations) continue;
    const std::int64_t ahead_ns =
        std::ranges::max(signs, {}, [](std::int64_t time_ns) { return std::abs(time_ns); });
    for (const auto& [rank, peer, by_ns] :
         {std::tuple{sender, receiver, ahead_ns}, std::tuple{receiver, sender, -ahead_ns}}) {
      Suspicion& suspicion = all[rank];
      suspicion.peers.insert(peer);
      suspicion.transfers += std::ssize(signs);
      if (std::abs(by_ns) > std::abs(suspicion.ahead_ns)) suspicion.ahead_ns = by_ns;
    }
  }
  return all;
}

/// A clock that is ahead makes the acknowledgements of its own sends seem late, and one that is
/// behind those of its receives.
bool Clocks::returns_agree(int rank, std::int64_t ahead_ns) const {
  return std::ranges::none_of(flows_, [&](const auto& entry) {
    const auto& [ends, flow] = entry;
    return (ahead_ns > 0 ? ends.first : ends.second) == rank && !flow.returns_ns.empty() &&
           median(flow.returns_ns) < std::abs(ahead_ns) / 2;
  });
}

void Clocks::finish() {
  // Both ends of a flow are suspected, and the likelier one is taken.
  const std::map<int, Suspicion> all = suspicions();
  std::map<int, std::tuple<bool, std::size_t, bool>> weights;
  std::vector<int> ranks;
  for (const auto& [rank, suspicion] : all) {
    weights[rank] = {!clocks_[rank].summary.empty(), suspicion.peers.size(),
                     suspicion.peers.size() > 1 || returns_agree(rank, suspicion.ahead_ns)};
    ranks.push_back(rank);
  }
  // Rank 0's clock is right by definition, unless the others agree against it.
  std::ranges::sort(ranks, std::greater{}, [&](int rank) {
    return std::pair{weights[rank], rank};
  });
  for (const int rank : ranks) {
    const Suspicion& suspicion = all.at(rank);
    worst_skew_ns_ = std::max(worst_skew_ns_, std::abs(suspicion.ahead_ns));
    Clock& clock = clocks_[rank];
    const auto is_wrong = [&](int peer) { return !clocks_[peer].summary.empty(); };
    if (is_wrong(rank) || std::ranges::all_of(suspicion.peers, is_wrong)) continue;
    clock.summary = fmt::format("rank {}'s clock, which is at least {}", rank,
                                ahead_or_behind(suspicion.ahead_ns));
    clock.evidence = fmt::format(
        "{} with {} seem to have ended before they began, or to have been acknowledged before "
        "they arrived. Its alignment claims an error of at most {}.",
        counted(suspicion.transfers, "transfer"), counted(std::ssize(suspicion.peers), "peer"),
        to_text(from_ns(clock.error_ns)));
    if (const int peer = *suspicion.peers.begin(); weights[peer] == weights[rank])
      clock.or_peer = peer;
  }
  for (auto& [rank, clock] : clocks_) {
    if (!clock.summary.empty() || all.contains(rank)) clock.group = -1 - rank;
  }
  flows_.clear();
  check_wall_clocks();
}

std::vector<Finding> Clocks::findings(const Places& places) const {
  std::vector<Finding> all;
  for (const auto& [rank, clock] : clocks_) {
    if (clock.summary.empty()) continue;
    Finding& finding = all.emplace_back(places.finding_at(Cause::clock_skew, rank, none));
    finding.summary = clock.summary;
    finding.evidence =
        clock.evidence + " This costs no time, but times taken across hosts may be wrong.";
    finding.next_check = "Check the host's time service: `chronyc tracking`, or ptp4l and phc2sys.";
    if (!clock.or_peer) continue;
    finding.alternatives = {{Cause::clock_skew, clock.or_peer,
                             fmt::format("rank {}'s clock, wrong the other way", *clock.or_peer),
                             "Run `alltoall`, in which each clock meets all the others."}};
  }
  return all;
}

}  // namespace fabscope::causes
