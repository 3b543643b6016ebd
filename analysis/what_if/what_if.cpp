#include "analysis/what_if/what_if.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "analysis/what_if/multicast.h"
#include "workloads/core/collective.h"
#include "workloads/training/schema.h"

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
  Modeller(const Report& report, const std::filesystem::path& file)
      : report_{report},
        model_{read_scenario(file, {std::max(1, report.setup.ranks), ranks_per_host(report),
                                    report.setup.line_rate})},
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
    for (const Load& load : loads) add_multicast(load);
  }

  [[nodiscard]] Timing timing_of(const std::string& name, std::span<const Load> loads) const {
    const auto times = std::ranges::find(report_.phases, name, &JobTimes::name);
    const std::optional<BitRate> rate = report_.setup.line_rate;
    if (times == report_.phases.end() || report_.run.is_traced() || !report_.complete ||
        (rate && !times->fabric_bound) || report_.open_loops().contains(name)) {
      return {};
    }
    Timing timing{times->compute};
    Seconds in_turn = times->compute;
    bool is_one_group = true;
    bool is_rerouted = false;
    for (const Load& load : loads) {
      const TrafficMatrix& matrix = *load.matrix;
      const Bytes maximum{
          std::max(std::ranges::max(matrix.sent), std::ranges::max(matrix.received))};
      if (rate) in_turn += maximum / *rate;
      is_one_group &= matrix.group == loads.front().matrix->group;
      is_rerouted |= load.demand.is_rerouted;
    }
    // The report's own bound holds wherever the same bytes meet NICs that are no faster.
    if (rate && !is_rerouted && topology().line_rate->bits_per_s <= rate->bits_per_s) {
      timing.floor = *times->fabric_bound;
    }
    const nlohmann::json workload = workload_of(name);
    for (const Section& section : report_.sections) {
      const auto bubble = section.figure(training::key::bubble);
      if (section.phase != name || !bubble) continue;
      const Seconds mean{workload.value("compute_s", 0.0) * *section.figure(training::key::steps)};
      timing.compute = std::max(*timing.compute, mean / (1 - *bubble));
      // In a pipeline one stage can use a link while another computes.
      if (*bubble != 0) continue;
      timing.blocking_groups = {training::group::tp, training::group::cp, training::group::etp,
                                training::group::ep};
      if (workload.value(training::setting::overlap, false))
        timing.blocking_groups = {training::group::tp, training::group::cp};
    }
    const bool is_sweep = workload.contains("workload") && workload["workload"].is_string() &&
                          (find_collective(workload["workload"].get<std::string>()) ||
                           workload["workload"] == "sendrecv");
    timing.is_serial =
        is_one_group && (is_sweep || (rate && *times->fabric_bound >= in_turn * (1 - 1e-6)));
    return timing;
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

  /// A phase that sends nothing takes its compute.
  void add_job() {
    if (model_.phases.empty()) return;
    std::vector<Seconds> bounds(model_.phases.front().balancings.size());
    for (const JobTimes& times : report_.phases) {
      if (std::ranges::count(report_.traffic, times.name, &TrafficMatrix::phase) == 0) {
        for (Seconds& bound : bounds) bound += times.compute;
      } else if (std::ranges::count(model_.phases, times.name, &PhaseModel::name) == 0) {
        return;
      }
    }
    for (const PhaseModel& phase : model_.phases) {
      for (std::size_t i = 0; i < bounds.size(); ++i) {
        if (!phase.balancings[i].bound) return;
        bounds[i] += *phase.balancings[i].bound;
      }
    }
    model_.job_bounds = std::move(bounds);
  }

  const Report& report_;
  Model model_;
  nlohmann::json workloads_;
};

}  // namespace
}  // namespace fabscope::what_if

std::optional<fabscope::BitRate> fabscope::topology_line_rate(const std::filesystem::path& topology,
                                                              int ranks, int ranks_per_host) {
  return what_if::read_scenario(topology, {ranks, ranks_per_host, std::nullopt}).topology.line_rate;
}

void fabscope::add_what_if(Report& report, const std::filesystem::path& topology) {
  report.what_if.model =
      std::make_shared<what_if::Model>(what_if::Modeller{report, topology}.run());
}
