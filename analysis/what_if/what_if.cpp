#include "analysis/what_if/what_if.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "analysis/predictions/predictions.h"
#include "analysis/what_if/multicast.h"

namespace fabscope::what_if {
namespace {

/// Ranks that ran on one machine stood in for as many hosts.
int ranks_per_host(const Report& report) {
  const int hosts = std::max(1, report.setup.hosts);
  return hosts > 1 || !report.run.is_measured()
             ? std::max(1, (report.setup.ranks + hosts - 1) / hosts)
             : 1;
}

class Modeller {
 public:
  Modeller(const Report& report, Scenario scenario, int queue_pairs, const Retime& retime)
      : report_{report},
        model_{std::move(scenario)},
        queue_pairs_{queue_pairs},
        retime_{retime},
        workloads_(nlohmann::json::parse(report.workloads, nullptr, false)) {}

  Model run() {
    std::vector<std::string> names;
    for (const TrafficMatrix& matrix : report_.traffic) {
      if (std::ranges::count(names, matrix.phase) == 0) names.push_back(matrix.phase);
    }
    for (const std::string& name : names) add_phase(name);
    add_job();
    if (names.empty()) note("It is not known who sent what to whom, or nothing crossed a NIC.");
    if (!names.empty() && topology().ranks <= topology().ranks_per_leaf && !topology().is_rail)
      note("The job fits under one leaf, so it uses no spine.");
    if (!topology().line_rate) note("Times need a line rate. Add line-rate to the topology.");
    if (report_.sample > 1) note("Only the sampled operations' bytes are on the links.");
    if (!report_.complete) note("The run is incomplete, and so are the links' loads.");
    return std::move(model_);
  }

 private:
  [[nodiscard]] const Topology& topology() const { return model_.scenario.topology; }
  void note(std::string text) { model_.notes.push_back(std::move(text)); }

  /// As the phase's workload described itself; null if none did.
  [[nodiscard]] nlohmann::json workload_of(const std::string& phase) const {
    for (const nlohmann::json& workload : workloads_) {
      if (workload.contains("phase") && workload["phase"] == phase) return workload;
    }
    return nullptr;
  }

  /// Empty unless it is all-to-all, in groups whose members are known.
  [[nodiscard]] std::optional<Groups> all_to_all_groups(const TrafficMatrix& matrix) const {
    if (matrix.collective != "alltoall" && matrix.collective != "dispatch" &&
        matrix.collective != "combine") {
      return std::nullopt;
    }
    if (matrix.group == "world") return Groups{topology().ranks, 1};
    if (matrix.group == "rail") return Groups{topology().ranks, ranks_per_host(report_)};
    const nlohmann::json workload = workload_of(matrix.phase);
    if (!workload.contains("routing")) return std::nullopt;
    return Groups{workload.at("ep").get<int>(), 1};
  }

  /// Empty if the flows are not known and cannot be worked out.
  std::optional<Load> load_of(const TrafficMatrix& matrix) {
    std::optional<Groups> groups;
    if (!matrix.has_flows) {
      groups = all_to_all_groups(matrix);
      if (!groups || !can_sum_by_leaves(topology()) || model_.scenario.paths) return std::nullopt;
      note(fmt::format(
          "The {} of {} has too many flows to keep, so each rank's bytes are shared out "
          "in proportion to what the others receive.",
          matrix.collective, matrix.phase));
    }
    double iterations = 0;
    for (const CollectiveRow* row : rows_of(report_, matrix))
      iterations += static_cast<double>(row->iterations);
    return Load{&matrix, demand_of(topology(), matrix, groups), std::max(1.0, iterations)};
  }

  void add_phase(const std::string& name) {
    std::vector<Load> loads;
    for (const TrafficMatrix& matrix : report_.traffic) {
      if (matrix.phase != name) continue;
      std::optional<Load> load = load_of(matrix);
      if (!load) {
        return note(fmt::format("{} is left out: its {} has too many flows. Plan fewer ranks.",
                                name, matrix.collective));
      }
      loads.push_back(std::move(*load));
    }
    model_.phases.push_back(model_phase(model_.scenario, name, loads, timing_of(name, loads)));
    add_predictions(model_.phases.back());
    for (const Load& load : loads) add_multicast(load);
  }

  [[nodiscard]] Timing timing_of(const std::string& name, std::span<const Load> loads) const {
    const auto times = std::ranges::find(report_.phases, name, &JobTimes::name);
    const std::optional<BitRate> rate = report_.setup.line_rate;
    if (times == report_.phases.end() || report_.run.is_traced() || !report_.complete ||
        (rate && !times->fabric_bound) || report_.open_loops().contains(name)) {
      return {};
    }
    const auto is_of_first_group = [&](const Load& load) {
      return load.matrix->group == loads.front().matrix->group;
    };
    Timing timing{.compute = times->compute,
                  .is_serial = times->is_serial && std::ranges::all_of(loads, is_of_first_group)};
    // The report's own bound holds wherever the same bytes meet NICs that are no faster.
    const auto is_rerouted = [](const Load& load) { return load.demand.is_rerouted; };
    if (rate && topology().line_rate->bits_per_s <= rate->bits_per_s &&
        (!report_.run.is_measured() || std::ranges::none_of(loads, is_rerouted))) {
      timing.floor = *times->fabric_bound;
    }
    return timing;
  }

  void add_predictions(PhaseModel& phase) const {
    const Scenario& scenario = model_.scenario;
    const std::string chosen =
        scenario.paths ? "given" : path_choice_names[static_cast<int>(scenario.balancing)];
    const auto times = std::ranges::find(report_.phases, phase.name, &JobTimes::name);
    for (Balancing& each : phase.balancings) {
      each.is_chosen =
          each.name == chosen && each.queue_pairs.value_or(queue_pairs_) == queue_pairs_;
      if (each.bound) each.predicted = retime_(*times, each.slowdowns);
    }
  }

  void add_multicast(const Load& load) {
    const TrafficMatrix& matrix = *load.matrix;
    const nlohmann::json workload = workload_of(matrix.phase);
    const bool is_dispatch = matrix.collective == "dispatch";
    if (!is_dispatch && matrix.collective != "allgather" && matrix.collective != "broadcast")
      return;
    Replication replication{topology(), model_.scenario.packets};
    MulticastModel multicast{matrix.phase, matrix.collective, matrix.group};
    const auto leave_out = [&](const char* reason) {
      note(fmt::format("Multicast is left out for the {} of {}: {}.", matrix.collective,
                       matrix.phase, reason));
    };
    if (!report_.complete) return leave_out("the run did not send all of it");
    if (is_dispatch) {
      if (!workload.contains("routing")) return leave_out("its tokens' routing is not known");
      multicast.sampled_share = replicate_dispatch(replication, model_.scenario, workload);
    } else if (!replicate_collective(replication, model_.scenario, report_, matrix)) {
      return leave_out("its groups are not known");
    }
    for (int tier = 0; tier < topology().tiers(); ++tier) {
      multicast.unicast_bytes[tier] = load.demand.bytes_on(topology(), tier);
    }
    multicast.encodings = replication.encodings();
    model_.multicasts.push_back(std::move(multicast));
  }

  /// A phase that sends nothing across the fabric takes what it does without one.
  void add_job() {
    if (model_.phases.empty()) return;
    std::vector<Model::JobTime> job(model_.phases.front().balancings.size(),
                                    {Seconds{0}, Seconds{0}});
    const auto add = [](std::optional<Seconds>& sum, std::optional<Seconds> part) {
      sum = sum && part ? std::optional{*sum + *part} : std::nullopt;
    };
    for (const JobTimes& times : report_.phases) {
      const auto phase = std::ranges::find(model_.phases, times.name, &PhaseModel::name);
      const bool is_modelled = phase != model_.phases.end();
      if (!is_modelled &&
          std::ranges::count(report_.traffic, times.name, &TrafficMatrix::phase) > 0)
        return;
      for (std::size_t i = 0; i < job.size(); ++i) {
        add(job[i].bound, is_modelled ? phase->balancings[i].bound : times.compute);
        add(job[i].predicted, is_modelled ? phase->balancings[i].predicted : times.predicted);
      }
    }
    if (!report_.phases.empty() && job.front().bound) model_.job = std::move(job);
  }

  const Report& report_;
  Model model_;
  int queue_pairs_;
  const Retime& retime_;
  nlohmann::json workloads_;
};

}  // namespace
}  // namespace fabscope::what_if

namespace fabscope {

Slowdowns add_what_if(Report& report, Scenario scenario, int queue_pairs, const Retime& retime) {
  std::vector<int>& counts = scenario.queue_pairs;
  if (scenario.balancing == PathChoice::ecmp && std::ranges::count(counts, queue_pairs) == 0)
    counts.insert(std::ranges::lower_bound(counts, queue_pairs), queue_pairs);
  report.what_if.model = std::make_shared<what_if::Model>(
      what_if::Modeller{report, std::move(scenario), queue_pairs, retime}.run());
  Slowdowns chosen;
  for (const what_if::PhaseModel& phase : report.what_if.model->phases) {
    for (const what_if::Balancing& each : phase.balancings) {
      if (each.is_chosen) chosen.insert(each.slowdowns.begin(), each.slowdowns.end());
    }
  }
  return chosen;
}

Scenario scenario_of(const Report& report, const std::filesystem::path& topology) {
  return TopologyFile{topology}.scenario(
      {std::max(1, report.setup.ranks), what_if::ranks_per_host(report), report.setup.line_rate});
}

void add_what_if(Report& report, const std::filesystem::path& topology) {
  const Scenario scenario = scenario_of(report, topology);
  Hardware hardware = report.hardware;
  hardware.line_rate = scenario.topology.line_rate;
  hardware.payload_share = scenario.packets.payload_share();
  add_what_if(report, scenario, std::max(1, report.setup.queue_pairs.value_or(1)),
              [&](const JobTimes& phase, const Slowdowns& slowdowns) {
                return predict_serial_phase(report, phase, hardware, slowdowns);
              });
}

}  // namespace fabscope
