#include "analysis/diagnosis/diagnoser.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/diagnosis/whole_hosts.h"

namespace fabscope {
namespace {

using causes::Context;
using causes::CriticalPathModel;
using causes::MatchedTransfer;

using causes::thresholds;

/// What stands in where no transfer was timed.
constexpr std::int64_t usual_round_trip_ns = 40'000;

/// Of a collective with several ranks on a host: the time in which even its busiest flow had
/// nothing to send, since the data was on its way between that host's GPUs.
CriticalPathModel::Times waits_for_nvlink(const Context& context) {
  const causes::Phase& phase = context.phase;
  CriticalPathModel::Times waits = context.model.claims(
      context.matches, CriticalPathModel::Spread::maximum, [](const MatchedTransfer& matched) {
        return static_cast<double>(matched.busy_ns + matched.held_ns + matched.cts_in_flight_ns);
      });
  std::vector<bool> shares_host;
  shares_host.reserve(phase.instances.size());
  for (const std::vector<std::int32_t>& members : phase.instances) {
    std::set<std::string> hosts;
    shares_host.push_back(std::ranges::any_of(members, [&](std::int32_t member) {
      return !hosts.insert(context.places.host_of(phase.steps[member].rank)).second;
    }));
  }
  for (std::size_t i = 0; i < waits.size(); ++i) {
    const causes::Step& step = phase.steps[i];
    const bool counts = waits[i] > 0 && step.instance != causes::none && shares_host[step.instance];
    waits[i] =
        counts && context.places.has_links() ? static_cast<double>(step.work_ns) - waits[i] : 0;
  }
  return waits;
}

/// Takes out what no finding has claimed, from the surest to the least sure.
void split_the_rest(const Context& context, Gap& gap) {
  CriticalPathModel& model = context.model;
  const std::vector<causes::Step>& steps = context.phase.steps;
  const auto each = [&](const auto& time_of) {
    CriticalPathModel::Times times(steps.size());
    for (std::size_t i = 0; i < steps.size(); ++i)
      times[i] = static_cast<double>(time_of(steps[i]));
    return times;
  };
  const auto claims = [&](CriticalPathModel::Spread spread, const auto& claim_of) {
    return model.claims(context.matches, spread, claim_of);
  };
  gap.late_arrival += model.shorten(
      each([](const causes::Step& step) {
        return step.previous == causes::none && step.after == causes::none ? step.gap_ns : 0;
      }),
      {});
  gap.compute_overrun += model.shorten(
      {}, each([](const causes::Step& step) { return step.communicates ? 0 : step.work_ns; }));
  gap.latency += model.shorten({}, each([&](const causes::Step& step) {
                                 return step.communicates ? step.hops * context.latency_ns : 0;
                               }));
  gap.intra_node +=
      model.shorten({}, each([](const causes::Step& step) { return step.inside_ns; }));
  gap.host_stalls += model.shorten(each([](const causes::Step& step) { return step.gap_ns; }), {});
  // A collective passes each piece on, so any wait can hold up all. A message has only its own.
  for (const bool passes_on : {true, false}) {
    const auto spread =
        passes_on ? CriticalPathModel::Spread::sum : CriticalPathModel::Spread::maximum;
    gap.host_stalls += model.shorten(
        {}, claims(spread, [&](const MatchedTransfer& matched) {
          if (matched.receive_step == causes::none ||
              (steps[matched.receive_step].instance != causes::none) != passes_on)
            return 0.0;
          return static_cast<double>(matched.held_ns +
                                     (passes_on ? matched.unread_ns : matched.last_unread_ns));
        }));
  }
  gap.slow_transfer += model.shorten(
      {}, claims(CriticalPathModel::Spread::maximum, [&](const MatchedTransfer& matched) {
        return causes::deficit_ns(matched, context);
      }));
  gap.intra_node += model.shorten({}, waits_for_nvlink(context));
}

void add_to(Gap& total, const Gap& part, double scale = 1) {
  total.total += part.total;
  if (part.header_overhead)
    total.header_overhead =
        total.header_overhead.value_or(Seconds{0}) + scale * *part.header_overhead;
  for (const auto member : {&Gap::compute_overrun, &Gap::late_arrival, &Gap::intra_node,
                            &Gap::host_stalls, &Gap::latency, &Gap::slow_transfer}) {
    total.*member += scale * part.*member;
  }
}

/// One cause at one place is one finding, told by the phase that it cost most.
std::vector<Finding> merge_phases(std::vector<Finding> findings) {
  std::ranges::stable_sort(findings, std::greater{}, &Finding::lost);
  std::vector<Finding> merged;
  std::map<std::tuple<Cause, std::optional<int>, std::string, std::vector<std::string>>,
           std::size_t>
      places;
  for (Finding& finding : findings) {
    const auto [entry, is_new] = places.try_emplace(
        {finding.cause, finding.rank, finding.device, finding.link}, merged.size());
    if (is_new) {
      merged.push_back(std::move(finding));
      continue;
    }
    Finding& first = merged[entry->second];
    first.lost += finding.lost;
    if (first.start_unix_ns && finding.start_unix_ns) {
      first.start_unix_ns = std::min(first.start_unix_ns, finding.start_unix_ns);
      first.end_unix_ns = std::max(first.end_unix_ns, finding.end_unix_ns);
    }
    for (const std::string& phase : finding.phases) {
      if (std::ranges::count(first.phases, phase) == 0) first.phases.push_back(phase);
    }
  }
  std::ranges::stable_sort(merged, std::greater{}, &Finding::lost);
  return merged;
}

/// Over all phases of that name.
JobTimes times_of(const Report& report, const std::string& name) {
  JobTimes sum{name, Seconds{0}, Seconds{0}, Seconds{0}, Seconds{0}};
  for (const JobTimes& phase : report.phases) {
    if (phase.name == name) sum += phase;
  }
  return sum;
}

/// All that compete for the time that stalls leave.
causes::Candidates find_other_causes(const Context& context) {
  causes::Candidates candidates;
  for (const auto find :
       {causes::find_stragglers, causes::find_slow_receivers, causes::find_network_causes})
    std::ranges::move(find(context), std::back_inserter(candidates));
  // A traced rank whose link is slow ends each collective last, and so seems late for the next.
  std::set<std::optional<int>> with_bad_links;
  for (const causes::Candidate& each : candidates) {
    if (context.report.run.is_traced() && each.finding.rate_fraction)
      with_bad_links.insert(each.finding.rank);
  }
  std::erase_if(candidates, [&](const causes::Candidate& each) {
    return each.finding.cause == Cause::straggler && with_bad_links.contains(each.finding.rank);
  });
  return causes::join_by_host(std::move(candidates), context.places);
}

}  // namespace

void Diagnoser::survey(int rank, const trace::RankTrace& trace) {
  is_complete_ &= trace.integer("complete") != 0;
  clocks_.add_rank(rank, trace);
  matches_.survey(rank, trace);
}

void Diagnoser::add_rank(int rank, const trace::RankTrace& trace, const causes::Picked* picked) {
  if (!timeline_) timeline_.emplace(survey_, limits_.operations);
  const std::vector<int> ports = places_.add_rank(rank, trace);
  const std::vector<causes::StepId> steps = timeline_->add_rank(rank, trace);
  if (survey_.run.is_traced()) {
    const auto is_open = [](const trace::TransferRow& row) {
      return row.completed_ns == trace::unknown;
    };
    statuses_.push_back(causes::status_of(
        rank, trace, picked && std::ranges::any_of(picked->last_transfers, is_open)));
    is_imported_ |= trace.is_imported();
  }
  if (!picked) return;
  matches_.add_rank(rank, trace, picked->ends, steps, ports);
  if (!is_complete_) stoppage_.add_rank(rank, trace, picked->last_transfers);
}

/// With no line rate, ports are held to what the better flows' ports carried.
void Diagnoser::assume_rate() {
  std::map<std::pair<int, int>, std::pair<double, double>> flows;
  for (std::size_t phase = 0; phase < timeline_->phases().size(); ++phase) {
    for (const MatchedTransfer& matched : matches_.of(phase)) {
      auto& [bytes, busy_ns] = flows[{matched.tx, matched.rx}];
      bytes += std::max(matched.tx_bytes, matched.rx_bytes);
      busy_ns += static_cast<double>(matched.busy_ns);
    }
  }
  std::vector<double> rates;
  rates.reserve(flows.size());
  for (const auto& [ports, sums] : flows) rates.push_back(sums.first / sums.second);
  std::ranges::sort(rates);
  if (rates.size() > 2 && rates[rates.size() / 2] > 0) places_.assume_rate(rates[rates.size() / 2]);
}

void Diagnoser::diagnose(std::size_t index, const Report& report, const causes::Graph& graph,
                         Diagnosis& diagnosis) const {
  const causes::Phase& phase = timeline_->phases()[index];
  const JobTimes times =
      report.run.is_traced() ? JobTimes{.name = phase.name} : times_of(report, phase.name);
  const Seconds length = from_ns(phase.length_ns);
  if (length <= Seconds{0}) return;
  // From the operations that were kept to all.
  double scale = 1 / timeline_->share_kept();
  if (scale > 1 && times.jct) scale = *times.jct / length;
  CriticalPathModel model{
      phase, places_, matches_,
      times.fabric_bound ? std::optional{*times.fabric_bound / scale} : std::nullopt};
  scale *= static_cast<double>(report.sample);
  const std::int64_t round_trip_ns =
      matches_.round_trip_ns() > 0 ? matches_.round_trip_ns() : usual_round_trip_ns;
  const Seconds minimum =
      std::max(thresholds.min_round_trips * from_ns(round_trip_ns),
               Seconds{places_.ranks_share_cpus() ? thresholds.min_on_shared_cpus_s : 0});
  const auto context_on = [&](CriticalPathModel& model) {
    return Context{report,
                   places_,
                   graph,
                   clocks_,
                   phase,
                   matches_.of(index),
                   matches_.queue_pairs_of(index),
                   matches_.latency_ns(),
                   round_trip_ns,
                   matches_.share_kept(),
                   minimum,
                   model};
  };
  // What timed flows lose is not in the JCT, and so is no part of the gap.
  std::optional<CriticalPathModel> of_flows;
  if (report.has_timed_flows(phase.name)) of_flows.emplace(model.for_timed_flows());
  const Context context = context_on(of_flows ? *of_flows : model);

  Gap gap{phase.name, Seconds{0}, model.header_overhead()};
  const auto add = [&](causes::Candidates candidates) {
    for (Finding& finding : causes::charge(context, std::move(candidates))) {
      Seconds& part = finding.cause == Cause::straggler ? gap.late_arrival
                      : finding.cause == Cause::slow_receiver || finding.cause == Cause::host_stall
                          ? gap.host_stalls
                          : gap.slow_transfer;
      if (!of_flows) part += finding.lost;
      finding.lost *= scale;
      if (!phase.name.empty()) finding.phases = {phase.name};
      diagnosis.findings.push_back(std::move(finding));
    }
  };
  // A process that stands still also comes late, and reads nothing.
  add(causes::find_host_stalls(context));
  add(find_other_causes(context));
  for (const MatchedTransfer& matched : context.matches) {
    if (!diagnosis.judged_links) break;
    PairTimes& pair = diagnosis.pairs[{matched.from, matched.to}];
    pair.busy_ns += static_cast<double>(matched.busy_ns);
    pair.needed_ns += static_cast<double>(matched.busy_ns) - causes::deficit_ns(matched, context);
  }
  if (!times.jct || !times.fabric_bound) return;
  split_the_rest(context_on(model), gap);
  gap.total = *times.jct - *times.fabric_bound;
  add_to(diagnosis.phase_gaps.emplace_back(Gap{phase.name}), gap, scale);
}

/// The calls tell which rank holds the others up, and the transfers which link does.
std::vector<Finding> Diagnoser::find_stops(const Report& report, const causes::Graph& graph) const {
  using causes::JobState;
  const causes::Hangs hangs = causes::find_hangs(statuses_, is_imported_     ? JobState::dumped
                                                            : report.running ? JobState::running
                                                                             : JobState::ended);
  if (hangs.has_absentee ||
      (!hangs.findings.empty() && hangs.findings.front().cause == Cause::mismatch))
    return hangs.findings;
  const auto has_calls = [](const spool::Status& each) { return !each.positions.empty(); };
  const auto stop =
      stoppage_.finish(report, places_, graph, std::ranges::any_of(statuses_, has_calls));
  return stop ? std::vector{*stop} : hangs.findings;
}

Diagnosis Diagnoser::finish(const Report& report, const Scenario* scenario,
                            const Switches& switches, const SwitchTelemetry* telemetry) {
  Diagnosis diagnosis;
  if (!timeline_) return diagnosis;
  timeline_->finish(report.open_loops());
  places_.finish();
  std::optional<causes::Graph> graph{std::in_place, places_, scenario, switches};
  matches_.finish(*timeline_, places_, *graph);
  if (!places_.has_line_rate() && places_.has_links()) {
    assume_rate();
    graph.emplace(places_, scenario, switches);
  }
  if (telemetry) graph->find_slow_drains(*telemetry, switches.run_unix_ns);
  diagnosis.cables = graph->cables();
  diagnosis.operations_examined = timeline_->share_kept();
  diagnosis.transfers_examined = matches_.share_kept();
  diagnosis.judged_links =
      places_.has_rates() && places_.has_links() && diagnosis.transfers_examined > 0;

  Seconds length{0};
  for (std::size_t phase = 0; phase < timeline_->phases().size(); ++phase) {
    diagnose(phase, report, *graph, diagnosis);
    length += from_ns(timeline_->phases()[phase].length_ns);
  }
  std::vector<Finding>& findings = diagnosis.findings = merge_phases(std::move(diagnosis.findings));
  for (const Finding& finding : findings) length -= finding.lost;
  std::erase_if(findings, [&](const Finding& finding) {
    return !finding.is_certain && finding.lost < thresholds.min_share_of_job * length;
  });
  std::ranges::move(clocks_.findings(places_), std::back_inserter(findings));
  std::vector<Finding> stops = find_stops(report, *graph);
  for (Finding& stop : stops) {
    stop.is_stop = true;
    std::erase_if(findings, [&](const Finding& finding) {
      return (finding.cause == stop.cause || stop.cause == Cause::link_down ||
              stop.cause == Cause::pause_spreading) &&
             finding.rank == stop.rank && finding.link == stop.link;
    });
  }
  findings.insert(findings.begin(), stops.begin(), stops.end());  // They have cost the whole job.
  diagnosis.step = causes::step_time(statuses_);

  if (!report.job.jct || !report.job.fabric_bound) return diagnosis;
  diagnosis.gap.emplace();
  for (const Gap& gap : diagnosis.phase_gaps) add_to(*diagnosis.gap, gap);
  diagnosis.gap->total = *report.job.jct - *report.job.fabric_bound;
  return diagnosis;
}

/// Without a prediction, a healthy job is this one without the delays that the gap has found.
void find_unexplained(Report& report) {
  Diagnosis& diagnosis = report.diagnosis;
  diagnosis.unexplained.reset();
  if (!diagnosis.gap || !report.job.jct || !report.job.uses_fabric) return;
  const Gap& gap = *diagnosis.gap;
  const Seconds healthy =
      report.job.predicted.value_or(*report.job.jct - gap.slow_transfer - gap.host_stalls -
                                    gap.late_arrival - gap.compute_overrun);
  Seconds lost = *report.job.jct - healthy;
  for (const Finding& finding : diagnosis.findings) lost -= finding.lost;
  if (healthy > Seconds{0} && lost > thresholds.max_unexplained * healthy)
    diagnosis.unexplained = lost / healthy;
}

void Diagnoser::note_scope(Report& report) const {
  if (scope_.connections == 1) return;
  report.notes.push_back(fmt::format(
      "So many transfers were under way at once that the diagnosis examined {:.2g}% of the "
      "connections, against the whole load of their ports. It can miss a fault of a few paths, and "
      "leave host stalls in the gap's remainder.",
      100 * scope_.connections));
}

void Diagnoser::distrust_clocks(Report& report) const {
  const Seconds skew = clocks_.worst_skew();
  if (skew == Seconds{0}) return;
  report.warnings.push_back(fmt::format(
      "WRONG CLOCK: a rank's times are out by at least {}, and so is any time that spans ranks: "
      "JCT, steps, TTFT, pipeline messages and one-way times. A JCT that this changes by over 1% "
      "is left out. A collective's time is on one clock, and holds.",
      to_text(skew)));
  for (JobTimes& phase : report.phases) {
    if (!phase.jct || skew <= 0.01 * *phase.jct) continue;
    phase.jct.reset();
    report.job.jct.reset();
    report.diagnosis.gap.reset();
    std::erase_if(report.diagnosis.phase_gaps,
                  [&](const Gap& gap) { return gap.phase == phase.name; });
  }
}

}  // namespace fabscope
