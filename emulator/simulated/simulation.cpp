#include "emulator/simulated/simulation.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "analysis/plan.h"
#include "emulator/simulated/rank_files.h"

namespace fabscope::simulated {
namespace {

// What one core of a small virtual machine takes, with the analysis at the end.
constexpr Seconds time_per_hop{120e-9};
constexpr Seconds time_per_transfer{4e-6};
constexpr Seconds time_per_rank{4e-3};
constexpr double bytes_per_link = 1000;
constexpr double bytes_per_connection = 1200;

/// Of one rank in one operation, however few its bytes.
double fewest_transfers(const CollectiveRow& row) {
  if (row.fabric_bytes_mean == 0.0) return 0;
  if (row.collective == "alltoall") return row.ranks;
  return row.predicted && row.predicted->algorithm == name_of(Algorithm::ring)
             ? row.ranks * row.algo_factor
             : 2;
}

void add_planned(Effort& effort, const Workload& workload, const Job& job, const Framing& framing) {
  const Report report = plan_workload(workload, job.cluster);
  const nlohmann::json settings = workload.describe();
  double iterations = settings.value("iterations", 0.0);
  if (iterations == 0 && !report.collectives.empty()) {
    iterations = static_cast<double>(
        std::ranges::min(report.collectives, {}, &CollectiveRow::iterations).iterations);
  }
  const double with_warmup =
      1 + settings.value("warmup_iterations", 0.0) / std::max(iterations, 1.0);
  effort.length +=
      with_warmup * report.job.predicted.value_or(Seconds{settings.value("arrival_span_s", 0.0)});
  double bytes = 0, transfers = 0;
  for (const TrafficMatrix& matrix : report.traffic) {
    bytes += std::accumulate(matrix.sent.begin(), matrix.sent.end(), 0.0);
    effort.connections +=
        matrix.has_flows ? static_cast<double>(matrix.flows.size()) : TrafficMatrix::max_flows;
  }
  for (const CollectiveRow& row : report.collectives)
    transfers += static_cast<double>(row.iterations) * job.cluster.ranks() * fewest_transfers(row);
  transfers = std::max(transfers, bytes / settings.value("page_bytes", double{max_transfer_bytes}));
  effort.packets +=
      with_warmup * std::max(transfers, bytes / static_cast<double>(framing.payload_bytes));
  effort.transfers += with_warmup * transfers;
}

Effort effort_of(const Job& job, const Scenario& scenario) {
  Effort effort;
  for (const auto& workload : job.workloads) {
    const auto timetable = workload->timetable();
    if (!timetable) {
      add_planned(effort, *workload, job, scenario.packets);
      continue;
    }
    const double bytes = timetable->length / (Bytes{1} / *job.line_rate) * timetable->busy_links;
    effort.length += timetable->length;
    effort.packets += bytes / static_cast<double>(scenario.packets.payload_bytes);
    effort.transfers += bytes / max_transfer_bytes;
  }
  return effort;
}

void require_room(const Effort& effort, const Job& job, const Topology& topology, Seconds limit) {
  const int hops = topology.leaves == 1 ? 2 : topology.pods() == 1 ? 4 : 6;
  const Seconds time = effort.packets * hops * time_per_hop + effort.transfers * time_per_transfer +
                       topology.ranks * time_per_rank;
  const char* const advice =
      "Shrink it with fewer ranks, a smaller --size or --scale, or a lower -n or --duration";
  if (time > limit) {
    throw InputError{fmt::format(
        "this simulation would take about {}, for {:.3g} packets, and --time-limit is {}. {}.",
        time > std::chrono::hours{2} ? fmt::format("{:.0f} hours", time.count() / 3600)
                                     : to_text(time),
        effort.packets, to_text(limit), advice)};
  }
  const double memory =
      static_cast<double>(topology.links()) * bytes_per_link +
      effort.connections * static_cast<double>(job.queue_pairs.value_or(1)) * bytes_per_connection;
  if (const Bytes available = available_host_memory();
      memory > static_cast<double>(available.count)) {
    throw InputError{fmt::format(
        "this simulation would take about {} and {}, and this host has {}. Use fewer ranks, "
        "switches or queue pairs.",
        to_text(time), to_text(Bytes{static_cast<std::uint64_t>(memory)}), to_text(available))};
  }
  if (time > Seconds{10})
    fmt::print(stderr, "fabscope: this simulation will take about {:.0f} s\n", time.count());
}

void describe_fabric(const Scenario& scenario, const std::string& paths,
                     const std::filesystem::path& folder) {
  std::vector<std::string> keys = scenario.keys;
  std::erase_if(keys, [](const std::string& key) { return key.starts_with("paths="); });
  if (!paths.empty()) {
    write_whole(folder / "paths.csv", paths);
    keys.emplace_back("paths=paths.csv");
  }
  write_topology(folder / FabricFacts::topology_file, keys);
}

}  // namespace

Result simulate(const DescribedJob& described, const std::vector<std::string>& faults,
                Seconds limit, const std::filesystem::path& folder) {
  const Job& job = *described.job;
  const Scenario& scenario = *described.scenario;
  if (!job.line_rate)
    throw InputError{
        "a simulation needs the NICs' rate. Give --line-rate, or line-rate in the topology."};
  Faults injected{faults, scenario};
  const Effort effort = effort_of(job, scenario);
  require_room(effort, job, scenario.topology, limit);

  std::filesystem::create_directories(folder);
  PacketCarrier carrier{job, scenario, injected, effort, folder};
  const auto plans =
      plan([&](Rank& rank) { return job.run(rank); }, job.cluster, carrier, {.may_stop = true});
  const bool has_ended = std::ranges::all_of(plans, &RankPlan::has_ended);
  const Time end = carrier.finish(has_ended);
  TraceSource traces = traces_of(plans, described, carrier, injected);
  traces.fabric.folder = folder;
  describe_fabric(scenario, carrier.connections.nics.paths(), folder);
  for (const int rank : traces.ranks)
    write_trace(traces.load(rank, true), folder / trace::rank_file_name(rank));
  Result result{analyze(traces), injected.idle(end)};
  result.report.notes.emplace_back(
      "The predictions are for a fabric that never blocks. `fabscope plan --topology` gives this "
      "one's.");
  if (!has_ended) result.report.failure = carrier.failure();
  return result;
}

}  // namespace fabscope::simulated
