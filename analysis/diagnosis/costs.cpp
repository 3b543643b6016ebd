// Shares the lost time among causes that hide each other.
#include <numeric>

#include "analysis/diagnosis/context.h"

namespace fabscope::causes {
namespace {

using Times = CriticalPathModel::Times;
using enum Candidate::Delays;

/// What mending the chosen ones would take out of the steps' gaps and of their work.
std::pair<Times, Times> mended(const Context& context, const Candidates& all,
                               const auto& is_chosen) {
  const std::size_t steps = context.phase.steps.size();
  Times gaps(steps), works(steps), longest(steps), left(steps);
  for (const Candidate& each : all) {
    const bool is_mended = is_chosen(each);
    for (std::size_t i = 0; is_mended && i < each.gaps.size(); ++i) gaps[i] += each.gaps[i];
    for (std::size_t i = 0; i < each.works.size(); ++i) {
      const double work = std::clamp(each.works[i], 0.0, context.model.excess_ns(i));
      if (each.delays == add_up) {
        works[i] += is_mended ? work : 0;
        continue;
      }
      longest[i] = std::max(longest[i], work);
      if (!is_mended) left[i] = std::max(left[i], work);
    }
  }
  for (std::size_t i = 0; i < steps; ++i) works[i] += longest[i] - left[i];
  return {std::move(gaps), std::move(works)};
}

/// A fault's share goes by the mean of what mending it first and mending it last would gain.
void share_out(const Context& context, Candidates& all) {
  const auto gain = [&](const auto& is_chosen) {
    const auto [gaps, works] = mended(context, all, is_chosen);
    return context.model.gain(gaps, works);
  };
  const auto is_fault = [](const Candidate& each) { return each.delays != by_design; };
  const Seconds total = gain(is_fault);
  Seconds sum{0};
  for (Candidate& own : all) {
    if (!is_fault(own)) continue;
    sum += own.finding.lost =
        gain([&](const Candidate& each) { return &each == &own; }) + total -
        gain([&](const Candidate& each) { return &each != &own && is_fault(each); });
  }
  for (Candidate& own : all) {
    own.finding.lost = !is_fault(own)     ? gain([](const Candidate&) { return true; }) - total
                       : sum > Seconds{0} ? std::min(total * (own.finding.lost / sum), own.max_lost)
                                          : Seconds{0};
  }
}

}  // namespace

std::vector<Finding> charge(const Context& context, Candidates candidates) {
  if (candidates.empty()) return {};
  // What the cheapest leaves goes to the others, so it is dropped first.
  while (true) {
    share_out(context, candidates);
    Seconds worst{0};
    for (const Candidate& each : candidates) worst = std::max(worst, each.finding.lost);
    const auto worth = [&](const Candidate& each) {
      if (each.may_be_symptom && thresholds.dwarfed * each.finding.lost < worst) return Seconds{0};
      return each.finding.is_certain ? Seconds::max() : each.finding.lost;
    };
    const Seconds least = worth(*std::ranges::min_element(candidates, {}, worth));
    // A small fault stays one, beside one that has multiplied the time.
    Seconds healthy = context.model.length();
    for (const Candidate& each : candidates) healthy -= each.finding.lost;
    const Seconds minimum =
        std::max(context.minimum, thresholds.min_share_of_phase * healthy / context.report.sample);
    if (least >= minimum) break;
    const auto is_cheap = [&](const Candidate& each) {
      return worth(each) <= std::max(least, minimum / 4);
    };
    // Congestion takes over the delays that it all but hides, or they would hide its own.
    const auto congestion = std::ranges::find(candidates, by_design, &Candidate::delays);
    for (const Candidate& each : candidates) {
      if (congestion == candidates.end() || !is_cheap(each) || each.delays != overlap) continue;
      std::ranges::transform(congestion->works, each.works, congestion->works.begin(),
                             std::ranges::max);
    }
    std::erase_if(candidates, is_cheap);
    if (candidates.empty()) return {};
  }
  std::vector<Finding> findings;
  for (Candidate& each : candidates) {
    context.model.date(each.finding, each.gaps, each.works);
    findings.push_back(std::move(each.finding));
  }
  const auto [gaps, works] = mended(context, candidates, [](const Candidate&) { return true; });
  context.model.shorten(gaps, works);
  return findings;
}

}  // namespace fabscope::causes
