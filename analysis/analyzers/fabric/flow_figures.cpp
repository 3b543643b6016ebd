// The figures of the workloads whose traffic is messages between pairs of ranks.
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/analyzers/fabric/trial.h"
#include "workloads/fabric/load.h"

namespace fabscope::fabric {
namespace {

using Flows = std::vector<const RecordedLoad*>;

std::vector<Seconds> times_of_all(const Flows& flows) {
  std::vector<Seconds> all;
  for (const RecordedLoad* flow : flows) std::ranges::copy(flow->times(), std::back_inserter(all));
  return all;
}

/// What holds of each flow, whether or not they ran together.
void add_each_flow(Section& result, const Flows& flows) {
  constexpr std::size_t max_listed = 1024;
  result.flows.reserve(flows.size());
  for (const RecordedLoad* flow : flows)
    result.flows.push_back({flow->from, flow->to, {flow->bytes}, flow->goodput()});
  const auto rate_of = [](const Section::Flow& flow) { return flow.goodput.bits_per_s; };
  std::ranges::stable_sort(result.flows, {}, rate_of);
  std::vector<double> rates(flows.size());
  std::ranges::transform(result.flows, rates.begin(), rate_of);
  result.flows.resize(std::min(flows.size(), max_listed));
  result.figures.insert(
      result.figures.end(),
      {{"flow_count", "Flows", "", static_cast<double>(flows.size())},
       {"flow_min_bits_per_s", "Slowest flow", "bit/s", rates.front()},
       {"flow_p50_bits_per_s", "Median flow", "bit/s", percentile<double>(rates, 50)},
       {"flow_max_bits_per_s", "Fastest flow", "bit/s", rates.back()},
       {"jfi", "JFI", "", jain_fairness(rates)}});
  if (rates.front() < 0.8 * percentile<double>(rates, 50)) {
    result.notes.push_back(fmt::format("At {}, the slowest flow is from rank {} to rank {}.",
                                       to_text(result.size), result.flows.front().from,
                                       result.flows.front().to));
  }
}

/// Of flows that ran together: each one's goodput over its even share of the NICs at its busier
/// end.
std::vector<double> line_rate_fractions(const Flows& flows) {
  std::array<std::map<int, int>, 2> users;
  for (const RecordedLoad* flow : flows) {
    for (const int end : {0, 1}) {
      for (const auto& entry : flow->nics[end]) ++users[end][entry.first];
    }
  }
  std::vector<double> fractions;
  for (const RecordedLoad* flow : flows) {
    std::array<double, 2> rates{};
    for (const int end : {0, 1}) {
      for (const auto& [nic, rate] : flow->nics[end])
        rates[end] += rate.bits_per_s / users[end][nic];
    }
    if (const auto fraction = quotient(flow->goodput().bits_per_s, std::ranges::min(rates)))
      fractions.push_back(*fraction);
  }
  return fractions;
}

void add_line_rate_fractions(Section& result, std::vector<double> fractions) {
  std::ranges::sort(fractions);
  const auto at = [&](unsigned percent) {
    return fractions.empty() ? std::nullopt : std::optional{percentile<double>(fractions, percent)};
  };
  result.figures.insert(
      result.figures.end(),
      {{"line_rate_fraction", "Worst flow, of its fair share", "%", at(0)},
       {"line_rate_fraction_p50", "Median flow, of its fair share", "%", at(50)}});
}

void add_sum_of_flows(Section& result, const Flows& flows) {
  std::int64_t start_ns = INT64_MAX, end_ns = INT64_MIN;
  std::uint64_t bytes = 0;
  for (const RecordedLoad* flow : flows) {
    start_ns = std::min(start_ns, flow->start_ns.front());
    end_ns = std::max(end_ns, flow->last_ns());
    bytes += flow->bytes;
  }
  const Seconds time = from_ns(std::max<std::int64_t>(end_ns - start_ns, 1));
  result.figures.insert(result.figures.end(),
                        {{"goodput_bits_per_s", "Goodput of all flows", "bit/s",
                          8 * static_cast<double>(bytes) / time.count()},
                         {"duration_s", "Time", "s", time.count()}});
}

Section flow_result(const Context& context, const RecordedTrial& trial) {
  const Flows flows = trial.labelled(mark::flow);
  const RecordedLoad& first = trial.loads.begin()->second;
  Section result = begin_result(context, trial, first.size);
  if (flows.empty()) return result;
  if (first.offered)
    result.figures.push_back(
        {"offered_bits_per_s", "Offered by each flow", "bit/s", first.offered->bits_per_s});
  add_line_rate_fractions(result, line_rate_fractions(flows));
  add_sum_of_flows(result, flows);
  add_each_flow(result, flows);
  add_times(result, "window", "A window, start to arrival", times_of_all(flows));
  add_counters(result, trial);
  return result;
}

/// The trials, in runs of one size.
std::vector<std::span<const RecordedTrial>> by_size(std::span<const RecordedTrial> trials) {
  const auto size_of = [](const RecordedTrial& trial) {
    return trial.loads.begin()->second.size.count;
  };
  std::vector<std::span<const RecordedTrial>> runs;
  while (!trials.empty()) {
    const auto other = std::ranges::find_if(
        trials, [&](const auto& trial) { return size_of(trial) != size_of(trials.front()); });
    runs.emplace_back(trials.begin(), other);
    trials = trials.subspan(runs.back().size());
  }
  return runs;
}

/// The bytes that had arrived by then, if a window's arrive evenly since the one before.
double arrived_by(const RecordedLoad& flow, std::int64_t time_ns) {
  const auto next = std::ranges::upper_bound(flow.end_ns, time_ns);
  auto windows = static_cast<double>(next - flow.end_ns.begin());
  const std::int64_t since_ns = next == flow.end_ns.begin() ? flow.start_ns.front() : next[-1];
  if (next != flow.end_ns.end() && time_ns > since_ns) {
    windows += static_cast<double>(time_ns - since_ns) / static_cast<double>(*next - since_ns);
  }
  return windows * static_cast<double>(flow.bytes) / static_cast<double>(flow.end_ns.size());
}

double rate_between(const RecordedLoad& flow, std::int64_t from_ns, std::int64_t to_ns) {
  return 8e9 * (arrived_by(flow, to_ns) - arrived_by(flow, from_ns)) /
         static_cast<double>(to_ns - from_ns);
}

/// A NIC stamps a message's arrival and, at the sender, that of its acknowledgement, but no
/// departure. So the times are the acknowledgements': the pong's goes the ping's way, and both
/// together make a round trip in which the clocks' offset cancels. Returns false, and adds nothing,
/// unless every pair has stamps.
bool add_nic_latency(Section& result, const Flows& pairs, Seconds clock_error) {
  std::vector<Seconds> round_trips, one_way;
  std::int64_t stamp_error_ns = 0;
  for (const RecordedLoad* pair : pairs) {
    const auto& [ping_acknowledged, pong_acknowledged] = pair->acknowledged_ns;
    const auto& [pong_arrived, ping_arrived] = pair->arrived_ns;
    const std::size_t before = one_way.size();
    for (std::size_t i = 0; i < std::min({ping_acknowledged.size(), pong_acknowledged.size(),
                                          ping_arrived.size(), pong_arrived.size()});
         ++i) {
      const std::array stamps{ping_acknowledged[i], pong_acknowledged[i], ping_arrived[i],
                              pong_arrived[i]};
      if (std::ranges::count(stamps, trace::unknown) > 0) continue;
      one_way.push_back(from_ns(pong_acknowledged[i] - pong_arrived[i]));
      round_trips.push_back(one_way.back() + from_ns(ping_acknowledged[i] - ping_arrived[i]));
    }
    if (one_way.size() == before) return false;
    stamp_error_ns = std::max(stamp_error_ns, pair->stamp_error_ns[0] + pair->stamp_error_ns[1]);
  }
  result.figures.push_back({"samples", "Samples", "", static_cast<double>(one_way.size())});
  add_times(result, "round_trip", "Round trip", std::move(round_trips), true);
  add_times(result, "one_way", "One way", std::move(one_way), true);
  result.figures.push_back({"clock_error_s", "One way, error bound", "s",
                            (clock_error + from_ns(stamp_error_ns)).count()});
  for (Figure& figure : result.figures) figure.observation_point = "nic";
  result.notes.emplace_back(
      "The NICs' times are those of the acknowledgements, from a message's last byte at one NIC to "
      "the other NIC. They leave out the message's own time on the wire, which the endpoints' "
      "have.");
  return true;
}

}  // namespace

Results flow_results(const Context& context) {
  Results results;
  results.reserve(context.trials.size());
  for (const RecordedTrial& trial : context.trials) results.push_back(flow_result(context, trial));
  return results;
}

Results all_pairs_results(const Context& context) {
  Results results;
  for (const auto rounds : by_size(context.trials)) {
    Flows flows;
    std::vector<double> fractions;
    for (const RecordedTrial& round : rounds) {
      const Flows own = round.labelled(mark::flow);
      std::ranges::copy(own, std::back_inserter(flows));
      std::ranges::copy(line_rate_fractions(own), std::back_inserter(fractions));
    }
    if (flows.empty()) continue;
    results.push_back(begin_result(context, rounds.front(), flows.front()->size));
    add_line_rate_fractions(results.back(), std::move(fractions));
    add_each_flow(results.back(), flows);
  }
  return results;
}

Results burst_results(const Context& context) {
  Results results;
  std::optional<double> absorbed;
  bool is_decided = false;  // By a trial with losses, or whose losses are not known.
  for (const RecordedTrial& trial : context.trials) {
    const Flows flows = trial.labelled(mark::flow);
    std::vector<Seconds> slowest;
    for (const RecordedLoad* flow : flows) {
      const std::vector<Seconds> own = flow->times();
      slowest.resize(std::max(slowest.size(), own.size()));
      for (std::size_t i = 0; i < own.size(); ++i) slowest[i] = std::max(slowest[i], own[i]);
    }
    Section& result =
        results.emplace_back(begin_result(context, trial, trial.loads.begin()->second.size));
    result.figures.push_back({"flow_count", "Senders", "", static_cast<double>(flows.size())});
    result.figures.push_back({"bursts", "Bursts", "", static_cast<double>(slowest.size())});
    add_times(result, "burst", "The slowest sender's burst", slowest);
    add_counters(result, trial);
    const auto losses = result.figure("losses");
    if (std::exchange(is_decided, is_decided || losses != 0.0) || !losses) continue;
    absorbed = *losses == 0 ? static_cast<double>(result.size.count) : absorbed.value_or(0);
  }
  if (context.trials.size() == 1) return results;
  Section summary = begin_result(context, context.trials.back(), Bytes{0});
  summary.figures = {{"absorbed_bytes", "Longest burst tried without loss, per sender", "B",
                      absorbed, results.front().figures.back().observation_point}};
  if (!is_decided)
    summary.notes.emplace_back("No burst lost a packet, so the limit lies beyond the longest.");
  results.push_back(std::move(summary));
  return results;
}

Results search_results(const Context& context) {
  Results results;
  const bool is_uet = context.settings.contains("uet_service");
  for (const auto trials : by_size(context.trials)) {
    std::optional<double> goodput;
    std::map<double, bool> verdicts;  // By load: its last trial's.
    bool counts_losses = true;
    std::map<double, double> slowest_by_load;
    for (const RecordedTrial& trial : trials) {
      if (!trial.sustained) break;
      Section& result = results.emplace_back(flow_result(context, trial));
      result.figures.push_back({"sustained", "Without backlog or loss", "bool", *trial.sustained});
      result.is_step = true;
      const double offered = result.figure("offered_bits_per_s").value_or(0);
      slowest_by_load[offered] = result.figure("flow_min_bits_per_s").value_or(0);
      verdicts[offered] = *trial.sustained;
      counts_losses &= result.figure("losses").has_value();
      if (*trial.sustained) goodput = result.figure("goodput_bits_per_s");
    }
    std::optional<double> carried, too_much;
    for (const auto& [offered, sustained] : verdicts) {
      if (sustained) carried = offered;
      if (!sustained && !too_much) too_much = offered;
    }
    const auto line_rate = context.report.setup.line_rate;
    Section summary =
        begin_result(context, trials.front(), trials.front().loads.begin()->second.size);
    summary.figures = {
        {"loss_free_bits_per_s", "Highest loss-free load of each flow", "bit/s", carried},
        {"loss_free_fraction", "The same, of line rate", "%",
         line_rate ? quotient(carried, line_rate->bits_per_s) : std::nullopt},
        {"loss_free_goodput_bits_per_s", "Goodput of all flows at that load", "bit/s", goodput},
        {"refused_bits_per_s", "Lowest load that failed", "bit/s", too_much}};
    Section::Series& curve = summary.series.emplace_back(
        Section::Series{"Carried by the slowest flow", "Offered to each flow", "bit/s", "bit/s"});
    for (const auto& [offered, slowest] : slowest_by_load) {
      curve.x.push_back(offered);
      curve.y.push_back(slowest);
    }
    if (!carried)
      summary.notes.emplace_back("No load that was tried went through without backlog or loss.");
    if (is_uet || !counts_losses) {
      summary.notes.push_back(
          fmt::format("{}, so loss is as the application sees it: data that came late or wrong.",
                      is_uet ? "UET retransmits as a matter of course"
                             : "The ports' retransmissions are not known"));
    }
    results.push_back(std::move(summary));
  }
  return results;
}

Results convergence_results(const Context& context) {
  constexpr double tolerance = 0.1;
  constexpr int intervals_held = 3;
  const RecordedTrial& trial = context.trials.front();
  const Flows flows = trial.labelled(mark::flow);
  const std::int64_t interval_ns =
      std::max<std::int64_t>(to_ns(Seconds{context.settings.at(setting::interval_s)}), 1);
  std::int64_t onset_ns = INT64_MAX, end_ns = INT64_MAX;
  for (const RecordedLoad* flow : std::span{flows}.subspan(flows.size() / 2))
    onset_ns = std::min(onset_ns, flow->start_ns.front());
  for (const RecordedLoad* flow : flows) end_ns = std::min(end_ns, flow->end_ns.back());
  if (end_ns <= onset_ns) return {};

  std::vector<double> rates(flows.size());
  const auto measure = [&](std::int64_t from, std::int64_t to) {
    std::ranges::transform(flows, rates.begin(),
                           [&](const RecordedLoad* flow) { return rate_between(*flow, from, to); });
  };
  measure(onset_ns, end_ns);
  const double fair =
      std::accumulate(rates.begin(), rates.end(), 0.0) / static_cast<double>(rates.size());
  const double fairness = jain_fairness(rates);
  Section::Series slowest{"Slowest flow", "Time since the flows doubled", "s", "bit/s"};
  Section::Series fastest{"Fastest flow", slowest.x_label, "s", "bit/s"};
  std::optional<double> settled;
  int held = 0;
  for (std::int64_t to = onset_ns + interval_ns; to <= end_ns; to += interval_ns) {
    measure(to - interval_ns, to);
    const auto [minimum, maximum] = std::ranges::minmax(rates);
    slowest.x.push_back(from_ns(to - onset_ns).count());
    slowest.y.push_back(minimum);
    fastest.y.push_back(maximum);
    held = std::max(fair - minimum, maximum - fair) <= tolerance * fair ? held + 1 : 0;
    if (held == intervals_held && !settled) settled = slowest.x.end()[-intervals_held];
  }
  fastest.x = slowest.x;

  Section result = begin_result(context, trial, flows.front()->size);
  result.is_open_loop = true;
  result.figures = {{"converged", "All within 10% of the fair share", "bool", settled.has_value()},
                    {"convergence_s", "After at most", "s", settled},
                    {"interval_s", "Resolution", "s", from_ns(interval_ns).count()},
                    {"flow_count", "Flows after doubling", "", static_cast<double>(flows.size())},
                    {"fair_share_bits_per_s", "Fair share", "bit/s", fair},
                    {"jfi", "JFI after doubling", "", fairness}};
  add_counters(result, trial);
  result.series = {std::move(slowest), std::move(fastest)};
  return {result};
}

Results latency_results(const Context& context) {
  Results results;
  for (const RecordedTrial& trial : context.trials) {
    const Flows pairs = trial.labelled(mark::ping_pong),
                background = trial.labelled(mark::background);
    if (pairs.empty()) continue;
    Section result = begin_result(context, trial, pairs.front()->size);
    result.is_open_loop = true;
    std::vector<Seconds> round_trips;
    for (const RecordedLoad* pair : pairs)
      std::ranges::copy(pair->round_trips, std::back_inserter(round_trips));
    const Seconds clock_error = context.report.setup.clock_error.value_or(Seconds{0});
    if (add_nic_latency(result, pairs, clock_error)) {
      add_times(result, "endpoint_round_trip", "Round trip in software", round_trips);
      add_times(result, "endpoint_one_way", "One way in software", times_of_all(pairs));
    } else {
      result.figures.push_back({"samples", "Samples", "", static_cast<double>(round_trips.size())});
      add_times(result, "round_trip", "Round trip", round_trips, true);
      add_times(result, "one_way", "One way", times_of_all(pairs), true);
      result.figures.push_back({"clock_error_s", "One way, error bound", "s", clock_error.count()});
    }
    const std::string point = result.figures.front().observation_point;
    if (!background.empty() && !results.empty()) {
      double carried = 0;
      for (const RecordedLoad* flow : background)
        carried += flow->goodput().bits_per_s / static_cast<double>(background.size());
      const auto factor = [&](const char* key) {
        if (results.back().figures.front().observation_point != point)
          return std::optional<double>{};
        return quotient(result.figure(key), results.back().figure(key));
      };
      result.figures.insert(
          result.figures.end(),
          {{"background_bits_per_s", "Background carried by each rank", "bit/s", carried},
           {"increase_p50", "Round trip over idle, P50", "", factor("round_trip_p50_s"), point},
           {"increase_p99", "Round trip over idle, P99", "", factor("round_trip_p99_s"), point}});
    }
    results.push_back(std::move(result));
  }
  return results;
}

}  // namespace fabscope::fabric
