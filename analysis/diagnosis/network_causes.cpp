#include "analysis/diagnosis/network_causes.h"

#include <fmt/format.h>

#include "analysis/render/format.h"

namespace fabscope::causes {
namespace {

/// A fault hides the small losses that any run has. If it came and went, the steps that it spared
/// show them, and they are left in.
void leave_usual_losses(CriticalPathModel::Times& claims, double capacity, const Context& context) {
  const std::vector<Step>& steps = context.phase.steps;
  const CriticalPathModel& model = context.model;
  const double max_spared = std::min((1 / capacity - 1) / 4, thresholds.max_usual_loss);
  std::map<std::int64_t, std::pair<double, double>> spared;  // By bytes: their excess, and count.
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (claims[i] > 0 || model.excess_ns(i) > model.ideal_ns(i) * max_spared) continue;
    spared[steps[i].bytes].first += model.excess_ns(i);
    ++spared[steps[i].bytes].second;
  }
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (const auto usual = spared.find(steps[i].bytes); usual != spared.end())
      claims[i] =
          std::min(claims[i], model.excess_ns(i) - usual->second.first / usual->second.second);
  }
}

/// The ranks at the head of a chain have gone on to the next broadcast, and are held up there.
void pass_up_chains(CriticalPathModel::Times& claims, const Fit& fit, const Context& context) {
  std::vector<Interval> slow;
  slow.reserve(fit.samples.size());
  for (const Sample* each : fit.samples) slow.push_back(each->matched->span);
  slow = merged(std::move(slow));
  const double idle = 1 - rate_fraction(fit.samples);
  for (std::size_t i = 0; i < claims.size(); ++i) {
    const Step& step = context.phase.steps[i];
    if (step.instance == none || step.waits_for_members || step.seems_early) continue;
    const std::int64_t end_ns = step.end_ns + context.clocks.shift_ns(step.rank);
    claims[i] = std::max(
        claims[i], idle * static_cast<double>(overlap_ns(slow, {end_ns - step.work_ns, end_ns})));
  }
}

/// A collective's rings run side by side, and NVLink or latency may leave them slack. So a slow one
/// costs only the time by which it ended after the sound ones. A ring may change rails in each
/// host, but a slow flow holds up only one of a host's ports, and the fastest of the rest are
/// sound.
void leave_slack(CriticalPathModel::Times& claims, const Context& context) {
  const std::vector<Step>& steps = context.phase.steps;
  const auto instance_at = [&](std::size_t step) {
    return steps[step].exchange == none ? steps[step].instance : -2 - steps[step].exchange;
  };
  struct Instance {
    std::map<std::string_view, std::map<int, std::int64_t>> ends_ns;  ///< By host and port.
    std::size_t slow_flows = 0;
  };
  std::map<int, Instance> instances;
  for (const MatchedTransfer& each : context.matches) {
    if (each.receive_step == none || instance_at(each.receive_step) == none) continue;
    Instance& own = instances[instance_at(each.receive_step)];
    std::int64_t& end_ns = own.ends_ns[context.places.ports()[each.rx].host][each.rx];
    end_ns = std::max(end_ns, each.span.second);
    own.slow_flows +=
        deficit_ns(each, context) >= thresholds.max_usual_loss * static_cast<double>(each.busy_ns);
  }
  std::map<int, double> lates_ns;
  for (const auto& [instance, own] : instances) {
    std::int64_t last_ns = INT64_MIN, sound_ns = INT64_MIN;
    for (const auto& [host, ports] : own.ends_ns) {
      std::vector<std::int64_t> ends_ns;
      for (const auto& entry : ports) ends_ns.push_back(entry.second);
      std::ranges::sort(ends_ns);
      last_ns = std::max(last_ns, ends_ns.back());
      if (ends_ns.size() > own.slow_flows)
        sound_ns = std::max(sound_ns, ends_ns[(ends_ns.size() - own.slow_flows - 1) / 2]);
    }
    if (sound_ns > INT64_MIN) lates_ns[instance] = static_cast<double>(last_ns - sound_ns);
  }
  for (std::size_t i = 0; i < steps.size(); ++i) {
    // If all ended together, they have waited for each other.
    const auto late = lates_ns.find(instance_at(i));
    if (late != lates_ns.end() && late->second >= thresholds.min_idle * claims[i])
      claims[i] = std::min(claims[i], late->second);
  }
}

}  // namespace

std::set<std::pair<int, int>> flows_of(const Samples& samples) {
  std::set<std::pair<int, int>> flows;
  for (const Sample* each : samples) flows.emplace(each->matched->from, each->matched->to);
  return flows;
}

std::string pace(double fraction, const Context& context) {
  return fmt::format("{:.0f}% of {}", 100 * fraction,
                     context.places.has_line_rate() ? "line rate" : "its peers' rate");
}

void add_flows(Finding& finding, const Samples& samples, const Inference& inference) {
  if (samples.empty()) return;
  std::vector<std::string> names;
  for (const auto& [from, to] : flows_of(samples))
    names.push_back(fmt::format("{} to {}", from, to));
  finding.data.insert(finding.data.end(), {{"slow_flows", some_of(names, 4)},
                                           {"port_fraction", rate_fraction(samples)}});
  if (inference.context.places.has_line_rate()) finding.rate_fraction = rate_fraction(samples);
  if (samples.front()->matched->nic_stamped) finding.observation_point = "endpoint and nic";
  std::set<int> senders;
  for (const Sample* each : samples) senders.insert(each->matched->tx);
  const auto add = [&](std::string_view key, const auto& value_of) {
    double sum = 0;
    for (const int port : senders) sum += value_of(inference.ports[port], port);
    if (sum > 0) finding.data.push_back({key, sum});
  };
  add("retransmissions", [](const Signals& nic, int) { return nic.retransmissions; });
  add("timeouts", [](const Signals& nic, int) { return nic.timeouts; });
  add("cnps", [](const Signals& nic, int) { return nic.cnps; });
  add("senders_held_s",
      [&](const Signals&, int port) { return inference.links[2L * port].held_ns / 1e9; });
}

void add_switches(Finding& finding) {
  finding.observation_point =
      finding.observation_point == "endpoint" ? "endpoint and dut" : "endpoint, nic and dut";
}

Candidate candidate_of(Finding finding, const Fit& fit, const Context& context) {
  // Loss stalls flows now and then, each at its own time. The rest slows them together.
  const bool stalls = finding.cause == Cause::packet_loss || finding.cause == Cause::link_down;
  std::vector<double> delays(context.matches.size());
  // A CTS that is lost or queued holds up a send just as lost or queued data does, and what has
  // arrived behind a lost packet cannot be read.
  for (std::size_t i = 0; !fit.samples.empty() && i < delays.size(); ++i) {
    const MatchedTransfer& each = context.matches[i];
    if (!overlaps(each.span, fit.span)) continue;
    if (stalls || fit.has_cable(each.tx) || fit.has_cable(each.rx))
      delays[i] = static_cast<double>(each.cts_in_flight_ns + (stalls ? each.unread_ns : 0));
  }
  for (const Sample* each : fit.samples) {
    // In a window the healthy end may be full with its other flows, which hides a slow port.
    MatchedTransfer matched = *each->matched;
    if (context.share_examined < 1 && fit.has_cable(matched.tx)) matched.rx_bytes = 0;
    if (context.share_examined < 1 && fit.has_cable(matched.rx)) matched.tx_bytes = 0;
    double& delay_ns = delays[each->matched - context.matches.data()];
    delay_ns = std::max(deficit_ns(matched, context), 0.0) +
               std::max<double>(delay_ns, matched.cts_in_flight_ns);
  }
  auto claims = context.model.claims(
      context.matches, stalls ? CriticalPathModel::Spread::sum : CriticalPathModel::Spread::maximum,
      [&](const MatchedTransfer& matched) { return delays[&matched - context.matches.data()]; });
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (claims[i] > context.model.burst_ns(i)) claims[i] += context.model.burst_ns(i);
  }
  if (!context.report.run.is_traced()) pass_up_chains(claims, fit, context);
  if (!stalls) leave_usual_losses(claims, fit.capacity, context);
  if (!stalls && context.share_examined == 1 && context.report.setup.backend != "host")
    leave_slack(claims, context);
  return {std::move(finding), {}, std::move(claims), Candidate::Delays::overlap};
}

}  // namespace fabscope::causes
