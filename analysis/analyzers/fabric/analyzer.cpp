// Reads a fabric workload's trials from the traces.

#include <nlohmann/json.hpp>

#include "analysis/analyzers/analyzer.h"
#include "analysis/analyzers/fabric/trial.h"
#include "workloads/core/collective.h"

namespace fabscope {
namespace fabric {
namespace {

using trace::OperationRow;
using Operations = std::vector<const OperationRow*>;

constexpr std::array headline_keys{"loss_free_bits_per_s",
                                   "loss_free_fraction",
                                   "failover_s",
                                   "zero_impact",
                                   "interference_factor",
                                   "p99_penalty",
                                   "convergence_s",
                                   "absorbed_bytes",
                                   "burst_p50_s",
                                   "burst_p99_s",
                                   "round_trip_p50_s",
                                   "round_trip_p99_s",
                                   "increase_p99",
                                   "drift",
                                   "memory_growth_bytes",
                                   "line_rate_fraction",
                                   "line_rate_fraction_p50",
                                   "goodput_bits_per_s",
                                   "jfi",
                                   "flow_min_bits_per_s",
                                   "losses"};

void add_collectives(RecordedLoad& load, const Operations& operations,
                     const trace::RankTrace& trace) {
  for (const OperationRow* operation : operations) {
    const auto repeat = static_cast<std::size_t>(trace.phases[operation->phase].iteration);
    if (repeat >= operations.size()) continue;  // Only in a damaged trace.
    load.start_ns.resize(std::max(load.start_ns.size(), repeat + 1), INT64_MAX);
    load.end_ns.resize(load.start_ns.size(), INT64_MIN);
    load.start_ns[repeat] = std::min(load.start_ns[repeat], operation->start_ns);
    load.end_ns[repeat] = std::max(load.end_ns[repeat], operation->end_ns);
    if (!find_collective(operation->kind)) continue;
    load.ranks = operation->ranks;
    std::vector<Seconds>& times = load.collectives[std::string{operation->kind}];
    times.resize(load.start_ns.size());
    times[repeat] = std::max(times[repeat], from_ns(operation->end_ns - operation->start_ns));
  }
}

void add_messages(RecordedLoad& load, const Operations& operations, int rank, bool is_first) {
  (is_first ? load.from : load.to) = rank;
  for (const OperationRow* operation : operations) {
    const bool receives = operation->received_bytes > 0;
    if (is_first && !receives) load.start_ns.push_back(operation->start_ns);
    if (is_first && receives && !load.start_ns.empty()) {
      load.round_trips.push_back(from_ns(operation->end_ns - load.start_ns.back()));
    }
    if (is_first || !receives) continue;
    load.end_ns.push_back(operation->end_ns);
    load.bytes += static_cast<std::uint64_t>(operation->received_bytes);
  }
}

class FabricAnalyzer final : public Analyzer {
 public:
  FabricAnalyzer(nlohmann::json settings, const Survey& survey)
      : survey_{survey},
        settings_(std::move(settings)),
        name_{settings_.at("phase")},
        workload_{settings_.at("workload")} {}

  [[nodiscard]] bool has_part(std::string_view phase) const override {
    if (!phase.starts_with(name_)) return false;
    phase.remove_prefix(name_.size());
    return workload_ == "latency"
               ? phase == loaded_trial
               : workload_ == "tenants" && std::ranges::count(tenant_trials, phase) > 0;
  }

  void add_rank(const RankInput& input) override {
    const auto& [rank, trace, operations, nic_stamps] = input;
    nic_stamps_ = nic_stamps;
    bytes_ = port_bytes(rank, trace, survey_);
    std::map<std::pair<std::int32_t, trace::Text>, Operations> streams;
    for (const std::int64_t id : operations) {
      const OperationRow& operation = trace.operations[id];
      streams[{trace.phases[operation.phase].section, operation.stream}].push_back(&operation);
    }
    for (const trace::MarkRow& mark : trace.marks) {
      if (mark.name == mark::sustained && mark.phase != trace::unknown &&
          trace.phases[mark.phase].name == name_) {
        verdicts_.push_back(mark.value != 0);
      }
      if (!std::ranges::binary_search(operations, mark.operation)) continue;
      const OperationRow& first = trace.operations[mark.operation];
      const trace::PhaseRow& phase = trace.phases[first.phase];
      RecordedTrial& trial = trials_[phase.section];
      trial.phase = phase.name;
      add_mark(trial, mark, streams.at({phase.section, first.stream}), rank, trace);
    }
    add_counter_rises(trace);
    ++ranks_seen_;
  }

  Results finish(const PhaseTimes& times, Report& report) override {
    // These two have much to tell of a run that was cut short.
    const bool endures = workload_ == "soak" || workload_ == "failover";
    const auto durations = times.durations();
    std::vector<RecordedTrial> trials;
    // Without a rank's trace its flows are missing, and sums would pass for those of all.
    if (!endures && ranks_seen_ < report.setup.ranks) return {};
    for (auto& [section, trial] : trials_) {
      if (!endures && (!durations.contains(section) || !is_whole(trial))) break;
      if (trials.size() < verdicts_.size()) trial.sustained = verdicts_[trials.size()];
      trials.push_back(std::move(trial));
    }
    if (!report.run.is_measured() || trials.empty() || !is_whole(trials.front())) return {};
    for (const RecordedTrial& trial : trials) {
      if (begin_result({settings_, report, trials}, trial, {}).is_open_loop)
        drop_limits(report, trial.phase);
    }
    Results results = results_of({settings_, report, trials});
    for (Section& result : results) {
      result.headline = {headline_keys.begin(), headline_keys.end()};
      result.is_trial = true;
    }
    return results;
  }

 private:
  void add_mark(RecordedTrial& trial, const trace::MarkRow& mark, const Operations& on_stream,
                int rank, const trace::RankTrace& trace) const {
    RecordedLoad& load = trial.loads[mark.subject];
    if (mark.name == mark::size) {
      load.size = {static_cast<std::uint64_t>(mark.value)};
    } else if (mark.name == mark::offered) {
      load.offered = BitRate{static_cast<double>(mark.value)};
    } else if (load.label = mark.name; on_stream.front()->kind == mark.name) {
      add_messages(load, on_stream, rank, mark.value == 0);
      add_nics(load, on_stream, trace, mark.value == 0 ? 0 : 1);
    } else {
      add_collectives(load, on_stream, trace);
      if (workload_ != "soak") return;
      trial.watch.add_rank(trace, on_stream.front()->start_ns, on_stream.back()->end_ns,
                           Seconds{settings_.value(setting::interval_s, 60.0)});
    }
  }

  void add_nics(RecordedLoad& load, const Operations& on_stream, const trace::RankTrace& trace,
                int member) const {
    for (const OperationRow* operation : on_stream) {
      const std::int64_t id = operation - trace.operations.data();
      for (const PortBytes& part :
           std::ranges::equal_range(bytes_, id, {}, &PortBytes::operation)) {
        if (survey_.network.line_rates())
          load.nics[member][part.nic] = survey_.network.nic_rate(part.nic);
      }
      if (id >= std::ssize(nic_stamps_)) continue;
      (operation->received_bytes > 0 ? load.arrived_ns : load.acknowledged_ns)[member].push_back(
          nic_stamps_[id]);
    }
    for (const trace::DeviceRow& device : trace.devices)
      load.stamp_error_ns[member] = std::max(load.stamp_error_ns[member], device.clock_error_ns);
  }

  /// Ranks that share a port each read all of it, and TCP's counters are those of all ports.
  void add_counter_rises(const trace::RankTrace& trace) {
    for (const trace::CounterDeltaRow& rise : trace.counter_deltas) {
      if (rise.phase == trace::unknown || rise.device == trace::unknown) continue;
      const trace::PhaseRow& phase = trace.phases[rise.phase];
      if (phase.name != name_ && !has_part(phase.name)) continue;
      const trace::DeviceRow& device = trace.devices[rise.device];
      const std::string port = rise.name.starts_with("tcp_")
                                   ? ""
                                   : std::string{device.name} + ":" + std::to_string(device.port);
      const std::string place =
          trace.text("host") + " " + trace.text("network_namespace") + " " + port;
      const std::pair reader{trace.integer("rank"), rise.device};
      if (readers_.try_emplace(place, reader).first->second != reader) continue;
      RecordedTrial& trial = trials_[phase.section];
      trial.counters.add(rise.name, static_cast<double>(rise.delta));
      trial.counters.is_software &= port.empty() || device.is_software();
      trial.counter_names.emplace(rise.name);
    }
  }

  [[nodiscard]] static bool is_whole(const RecordedTrial& trial) {
    return !trial.loads.empty() && std::ranges::all_of(trial.loads, [](const auto& entry) {
      const RecordedLoad& load = entry.second;
      return !load.start_ns.empty() && load.start_ns.size() == load.end_ns.size();
    });
  }

  [[nodiscard]] Results results_of(const Context& context) const {
    static const std::map<std::string, Results (*)(const Context&)> makers{
        {"all-pairs", all_pairs_results}, {"burst", burst_results},
        {"load-search", search_results},  {"convergence", convergence_results},
        {"latency", latency_results},     {"tenants", tenant_results},
        {"failover", failover_results},   {"soak", soak_results}};
    const auto maker = makers.find(workload_);
    return maker == makers.end() ? flow_results(context) : maker->second(context);
  }

  const Survey& survey_;
  std::vector<PortBytes> bytes_;  ///< These two are of the rank in hand.
  std::span<const std::int64_t> nic_stamps_;
  nlohmann::json settings_;
  std::string name_, workload_;
  std::map<std::int32_t, RecordedTrial> trials_;  ///< By section.
  int ranks_seen_ = 0;
  std::vector<bool> verdicts_;
  std::map<std::string, std::pair<std::int64_t, std::int32_t>>
      readers_;  ///< A rank and its device.
};

}  // namespace
}  // namespace fabric

AnalyzerSpec fabric_analyzer() {
  return {"fabric",
          [](const nlohmann::json& settings, const Survey& survey) -> std::unique_ptr<Analyzer> {
            return settings.contains(fabric::setting::tests_fabric)
                       ? std::make_unique<fabric::FabricAnalyzer>(settings, survey)
                       : nullptr;
          }};
}

}  // namespace fabscope
