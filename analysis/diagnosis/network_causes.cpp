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
  const int port = fit.links.empty() || context.share_examined == 1 ? none : fit.links[0] / 2;
  std::vector<double> delays(context.matches.size());
  for (const Sample* each : fit.samples) {
    // In a window the healthy end may be full with its other flows, which hides a slow port.
    MatchedTransfer matched = *each->matched;
    if (matched.tx == port) matched.rx_bytes = 0;
    if (matched.rx == port) matched.tx_bytes = 0;
    // A CTS that is lost or queued holds up a send just as lost or queued data does.
    delays[each->matched - context.matches.data()] =
        std::max(deficit_ns(matched, context), 0.0) + static_cast<double>(matched.cts_in_flight_ns);
  }
  auto claims = context.model.claims(
      context.matches, stalls ? CriticalPathModel::Spread::sum : CriticalPathModel::Spread::maximum,
      [&](const MatchedTransfer& matched) { return delays[&matched - context.matches.data()]; });
  for (std::size_t i = 0; i < claims.size(); ++i) {
    if (claims[i] > context.model.burst_ns(i)) claims[i] += context.model.burst_ns(i);
  }
  if (!stalls) leave_usual_losses(claims, fit.capacity, context);
  return {std::move(finding), {}, std::move(claims), Candidate::Delays::overlap};
}

}  // namespace fabscope::causes
