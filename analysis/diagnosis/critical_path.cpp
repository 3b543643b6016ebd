#include "analysis/diagnosis/critical_path.h"

#include <algorithm>

namespace fabscope::causes {
namespace {

Seconds seconds(double ns) { return Seconds{ns / 1e9}; }

/// A collective takes as long as its busiest member.
void share_in_instances(const Phase& phase, CriticalPathModel::Times& times) {
  for (const std::vector<std::int32_t>& members : phase.instances) {
    double maximum = 0;
    for (const std::int32_t member : members) maximum = std::max(maximum, times[member]);
    for (const std::int32_t member : members) times[member] = maximum;
  }
}

}  // namespace

CriticalPathModel::CriticalPathModel(const Phase& phase, const Places& places,
                                     const MatchedTransfers& matches, std::optional<Seconds> bound)
    : phase_{phase},
      places_{places},
      matches_{matches},
      ideals_{ideal_times(places, true)},
      bursts_(phase.steps.size()),
      length_ns_{static_cast<double>(phase.length_ns)} {
  for (const Step& step : phase.steps) {
    gaps_.push_back(static_cast<double>(step.gap_ns));
    works_.push_back(static_cast<double>(step.work_ns));
  }
  if (!phase.is_closed || !bound) return;
  const Times no_gaps(gaps_.size());
  const double bare_ns = critical_path_ns(no_gaps, ideal_times(places, false));
  const double dressed_ns = critical_path_ns(no_gaps, ideals_);
  // The bound may be that of a port which several streams or ranks share.
  const double bound_ns = bound->count() * 1e9;
  const std::optional<double> headers =
      places.ports().empty() ? std::nullopt : places.ports().front().headers;
  const double headers_ns =
      dressed_ns - bare_ns + std::max(bound_ns - bare_ns, 0.0) * headers.value_or(0);
  if (headers) header_overhead_ = seconds(headers_ns);

  // The lab's links save up a burst while their rank computes.
  for (std::size_t i = 0; i < phase.steps.size() && places.burst_bytes() > 0; ++i) {
    const Step& step = phase.steps[i];
    const std::int32_t before = step.after != none ? step.after : step.previous;
    if (step.bytes == 0 || before == none) continue;
    const double burst_ns =
        ideals_[i] *
        std::min(static_cast<double>(places.burst_bytes()) / static_cast<double>(step.bytes), 1.0);
    bursts_[i] = std::min(burst_ns, static_cast<double>(phase.steps[before].compute_ns));
    ideals_[i] -= bursts_[i];
  }
  min_ns_ =
      std::max(bound_ns, bare_ns) + headers_ns - (dressed_ns - critical_path_ns(no_gaps, ideals_));
}

CriticalPathModel::Times CriticalPathModel::ideal_times(const Places& places,
                                                        bool with_headers) const {
  Times times;
  times.reserve(phase_.steps.size());
  std::pair<int, Port> known{none, {}};
  for (const Step& step : phase_.steps) {
    if (step.rank != known.first) known = {step.rank, places.all_ports_of(step.rank)};
    const Port& port = known.second;
    const auto bytes = static_cast<double>(step.bytes);
    times.push_back(port.bytes_per_ns == 0 || bytes == 0 ? static_cast<double>(step.compute_ns)
                    : with_headers                       ? port.wire_ns(bytes * step.flags)
                                                         : bytes / port.bytes_per_ns);
  }
  share_in_instances(phase_, times);
  // Part of a message may be through before its last peer starts, or its sender done before it is.
  // So only the phase's bound limits those.
  for (std::size_t i = 0; i < times.size(); ++i) {
    if (phase_.steps[i].instance == none && phase_.steps[i].late_peer != none) times[i] = 0;
  }
  return times;
}

double CriticalPathModel::critical_path_ns(const Times& gaps, const Times& works) const {
  Times starts(gaps.size());
  Times ends(gaps.size());
  Times met(phase_.instances.size());
  std::map<std::int32_t, double> sections;
  for (const std::uint32_t event : phase_.events) {
    const std::size_t index = event / 2;
    const Step& step = phase_.steps[index];
    double& start = starts[index];
    if (event % 2 == 0) {
      for (const std::int32_t before : {step.previous, step.after, step.woken_by}) {
        if (before != none) start = std::max(start, ends[before]);
      }
      start += gaps[index];
      if (step.instance != none) met[step.instance] = std::max(met[step.instance], start);
      continue;
    }
    ends[index] = works[index] + std::max({start, step.waits_for_members ? met[step.instance] : 0,
                                           step.late_peer != none ? starts[step.late_peer] : 0});
    double& last = sections[step.section];
    last = std::max(last, ends[index]);
  }
  double sum = 0;
  for (const auto& entry : sections) sum += entry.second;
  return sum;
}

CriticalPathModel CriticalPathModel::for_timed_flows() const {
  CriticalPathModel copy = *this;
  copy.has_timed_flows_ = true;
  return copy;
}

/// Each end of a flow has a stream to itself.
double CriticalPathModel::saved_by_flows_ns(const Times& gaps, const Times& works) const {
  Times saved(gaps.size());
  std::map<std::int32_t, double> sections;
  for (std::size_t i = 0; i < saved.size(); ++i) {
    const Step& step = phase_.steps[i];
    saved[i] = static_cast<double>(step.gap_ns + step.work_ns) - gaps[i] - works[i] +
               (step.previous == none ? 0 : saved[step.previous]);
    sections[step.section] = std::max(sections[step.section], saved[i]);
  }
  double sum = 0;
  for (const auto& entry : sections) sum += entry.second;
  return sum;
}

double CriticalPathModel::length_ns(const Times& gaps, const Times& works) const {
  if (has_timed_flows_)
    return static_cast<double>(phase_.length_ns) - saved_by_flows_ns(gaps, works);
  if (phase_.is_closed) return std::max(critical_path_ns(gaps, works), min_ns_);
  std::map<int, double> saved;
  double maximum = 0;
  for (std::size_t i = 0; i < gaps.size(); ++i) {
    const Step& step = phase_.steps[i];
    maximum =
        std::max(maximum, saved[step.rank] +=
                          static_cast<double>(step.gap_ns + step.work_ns) - gaps[i] - works[i]);
  }
  return std::max(static_cast<double>(phase_.length_ns) - maximum, 0.0);
}

std::pair<CriticalPathModel::Times, CriticalPathModel::Times> CriticalPathModel::without(
    const Times& gaps, const Times& works) const {
  std::pair left{gaps_, works_};
  for (std::size_t i = 0; i < gaps.size(); ++i) left.first[i] -= std::clamp(gaps[i], 0.0, gaps_[i]);
  for (std::size_t i = 0; i < works.size(); ++i)
    left.second[i] -= std::clamp(works[i], 0.0, excess_ns(i));
  return left;
}

Seconds CriticalPathModel::gain(const Times& gaps, const Times& works) const {
  const auto [new_gaps, new_works] = without(gaps, works);
  return seconds(std::max(length_ns_ - length_ns(new_gaps, new_works), 0.0));
}

Seconds CriticalPathModel::shorten(const Times& gaps, const Times& works) {
  const Seconds gained = gain(gaps, works);
  std::tie(gaps_, works_) = without(gaps, works);
  length_ns_ -= gained.count() * 1e9;
  return gained;
}

void CriticalPathModel::date(Finding& finding, const Times& gaps, const Times& works) const {
  const auto [new_gaps, new_works] = without(gaps, works);
  std::vector<std::pair<TimeSpan, double>> delays;
  TimeSpan all;
  double sum_ns = 0;
  for (std::size_t i = 0; i < gaps_.size(); ++i) {
    const double delay_ns = (gaps_[i] - new_gaps[i]) + (works_[i] - new_works[i]);
    if (delay_ns <= 0) continue;
    const Step& step = phase_.steps[i];
    const auto offset_ns = places_.unix_offset_ns(step.rank);
    if (!offset_ns) return;
    delays.push_back(
        {{step.start_ns - step.gap_ns + *offset_ns, step.end_ns + 1 + *offset_ns}, delay_ns});
    all = all | delays.back().first;
    sum_ns += delay_ns;
  }
  if (delays.empty()) return;
  std::ranges::stable_sort(delays, {}, [](const auto& each) { return each.first.end_ns; });
  // Noise lies all over the run. So it takes the stretch with most beyond half the mean rate, and
  // then does so again within that.
  for (int round = 0; round < 2; ++round) {
    const double rate = sum_ns / 2 / static_cast<double>(all.length_ns());
    TimeSpan span, best_span;
    double sum = 0, best = -HUGE_VAL;
    for (const auto& [own, delay_ns] : delays) {
      if ((own & all).is_empty()) continue;
      if (sum <= rate * static_cast<double>(own.start_ns - span.start_ns))
        std::tie(span, sum) = std::pair{own, 0.0};
      span = span | own;
      sum += delay_ns;
      if (const double beyond = sum - rate * static_cast<double>(span.length_ns()); beyond > best)
        std::tie(best, best_span, sum_ns) = std::tuple{beyond, span, sum};
    }
    all = best_span;
  }
  finding.start_unix_ns = all.start_ns;
  finding.end_unix_ns = all.end_ns;
}

CriticalPathModel::Times CriticalPathModel::claims(
    const std::vector<MatchedTransfer>& matches, Spread spread,
    const std::function<double(const MatchedTransfer&)>& claim_of) const {
  const auto add = [&](double& total, double claim) {
    total = spread == Spread::sum ? total + claim : std::max(total, claim);
  };
  Times by_step(phase_.steps.size());
  Times by_instance(phase_.instances.size()), by_exchange(phase_.exchanges);
  for (const MatchedTransfer& matched : matches) {
    const double claim = claim_of(matched);
    if (claim <= 0) continue;
    std::int32_t instance = none;
    for (const std::int32_t step : {matched.send_step, matched.receive_step}) {
      if (step == none) continue;
      add(by_step[step], claim);
      instance = std::max(instance, phase_.steps[step].instance);
    }
    if (instance != none) add(by_instance[instance], claim);
    if (matched.first_send_step == none) continue;
    std::vector<std::int32_t> sends;
    double excess = 1;
    for (std::int32_t step = matched.send_step; step >= matched.first_send_step;
         step = phase_.steps[step].previous) {
      sends.push_back(step);
      excess += excess_ns(step);
    }
    for (const std::int32_t step : sends)
      by_step[step] = std::max(by_step[step], excess_ns(step) * std::min(claim / excess, 1.0));
  }
  for (const bool spreads : {false, true}) {
    for (std::size_t i = 0; i < by_step.size() && phase_.exchanges > 0; ++i) {
      if (const std::int32_t exchange = phase_.steps[i].exchange; exchange != none)
        (spreads ? by_step[i] : by_exchange[exchange]) =
            std::max(by_step[i], by_exchange[exchange]);
    }
  }
  for (std::size_t instance = 0; instance < by_instance.size(); ++instance) {
    for (const std::int32_t member : phase_.instances[instance])
      by_step[member] = by_instance[instance];
  }
  if (!matches_.covers_everything()) spread_to_unexamined(by_step);
  return by_step;
}

void CriticalPathModel::spread_to_unexamined(Times& claims) const {
  double claimed = 0;
  double examined = 0;
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (!phase_.steps[i].communicates) continue;
    const double excess = excess_ns(i) * matches_.coverage(phase_.steps[i]);
    claimed += std::min(claims[i], excess);
    examined += excess;
  }
  for (std::size_t i = 0; i < claims.size() && examined > 0; ++i) {
    if (!phase_.steps[i].communicates) continue;
    const double unseen = 1 - matches_.coverage(phase_.steps[i]);
    claims[i] += excess_ns(i) * unseen * claimed / examined;
  }
}

}  // namespace fabscope::causes
