#include "analysis/render/json.h"

#include <fmt/format.h>

#include <cmath>

#include "analysis/analyzers/registry.h"
#include "analysis/render/findings.h"
#include "analysis/render/json_values.h"
#include "workloads/input/json_text.h"

namespace fabscope {

static Json json(const Utilization& use) {
  return {{"mean", use.mean},
          {"p95", use.p95 ? Json(*use.p95) : Json{}},
          {"p99", use.p99 ? Json(*use.p99) : Json{}},
          {"intervals", use.intervals}};
}

/// A mean of bytes that is whole is written as an integer.
static Json byte_count(std::optional<double> bytes) {
  return bytes && *bytes == std::floor(*bytes) ? Json(std::llround(*bytes)) : json(bytes);
}

static void add_bandwidth(Json& object, const std::optional<Bandwidth>& bandwidth) {
  object["algbw_gbytes_per_s"] = bandwidth ? json(bandwidth->algbw_gbytes_per_s) : Json{};
  object["busbw_gbytes_per_s"] = bandwidth ? json(bandwidth->busbw_gbytes_per_s) : Json{};
}

static Json json(const CollectiveRow& row) {
  Json object{{"collective", row.collective},
              {"phase", json(row.phase)},
              {"group", row.group},
              {"ranks", row.ranks},
              {"datatype", json(row.datatype)},
              {"op", json(row.reduction)},
              {"root", json(row.root)},
              {"algorithm", json(row.algorithm)},
              {"protocol", json(row.protocol)},
              {"size_bytes", json(row.size)},
              {"algo_factor", row.algo_factor},
              {"iterations", row.iterations},
              {"wrong", json(row.wrong)},
              {"observation_point", row.time || !row.timed_by.empty() ? Json("endpoint") : Json{}},
              {"time_s", json(row.time)}};
  add_bandwidth(object, row.bandwidth);
  object["line_rate_fraction"] = json(row.line_rate_fraction());
  object["roofline_time_s"] = json(row.roofline_time);
  object["fabric_bytes_per_rank"] = byte_count(row.fabric_bytes_mean);
  object["fabric_bytes_per_rank_max"] = json(row.fabric_bytes_max);
  object["intra_node_time_s"] = row.split ? json(row.split->intra_node) : Json{};
  object["fabric_time_s"] = row.split ? json(row.split->fabric) : Json{};
  object["communicator"] =
      row.communicator ? Json(fmt::format("{:016x}", *row.communicator)) : Json{};
  object["timed_by"] = json(row.timed_by);
  Json& fastest = object["fastest_rank"];
  if (row.fastest_time) {
    fastest["time_s"] = json(row.fastest_time);
    add_bandwidth(fastest, row.fastest_bandwidth);
  }
  Json& predicted = object["predicted"];
  if (row.predicted) {
    predicted["time_s"] = json(row.predicted->time);
    add_bandwidth(predicted, row.predicted->bandwidth);
    predicted["algorithm"] = json(row.predicted->algorithm);
    predicted["protocol"] = json(row.predicted->protocol);
  }
  object["share_of_predicted"] = json(row.share_of_predicted());
  Json& average = object["nccl_tests"];
  if (row.average_time) {
    average["time_s"] = json(row.average_time);
    add_bandwidth(average, row.average_bandwidth);
  }
  return object;
}

static Json json(const JobTimes& times) {
  Json object = times.name.empty() ? Json::object() : Json{{"phase", times.name}};
  object["jct_s"] = json(times.jct);
  object["roofline_jct_s"] = json(times.roofline);
  object["jct_ratio"] = json(times.ratio());
  const bool overlaps = !times.is_serial && times.jct && times.roofline > times.compute;
  object["overlap_fraction"] =
      overlaps ? Json(1 - (*times.jct - times.compute) / (*times.roofline - times.compute))
               : Json{};
  object["fabric_bound_jct_s"] = json(times.fabric_bound);
  object["fabric_bound_ratio"] = json(times.fabric_bound_ratio());
  object["predicted_jct_s"] = json(times.predicted);
  object["compute_s"] = json(times.compute);
  return object;
}

static Json json(const Nic& nic) {
  return {{"host", nic.host},
          {"device", nic.name},
          {"port", nic.port < 0 ? Json{} : Json(nic.port)},
          {"driver", json(nic.driver)},
          {"firmware", json(nic.firmware)},
          {"mtu_bytes", nic.mtu < 0 ? Json{} : Json(nic.mtu)},
          {"port_rate_bits_per_s", json(nic.port_rate)},
          {"model", json(nic.model)},
          {"link", json(nic.link)},
          {"bonded_ports", nic.bonded_ports > 0 ? Json(nic.bonded_ports) : Json{}},
          {"ranks", nic.ranks}};
}

static Json json(const OneWayTimes& row) {
  const bool by_nic = row.stamped_by == StampedBy::nic;
  return {{"phase", json(row.phase)},
          {"from_observation_point", "endpoint"},
          {"to_observation_point", by_nic ? "nic" : "endpoint"},
          {"arrival_timed_by", by_nic                                ? "nic"
                               : row.stamped_by == StampedBy::kernel ? "kernel"
                                                                     : "polling"},
          {"samples", row.samples},
          {"time_s", json(row.time)},
          {"clock_error_s", json(row.clock_error)},
          {"noticed_after_s", json(row.noticed_after)}};
}

static Json json(const ArrivalRates& row) {
  return {{"phase", json(row.phase)},           {"observation_point", "nic"},
          {"queue_pairs", row.queue_pairs},     {"min_bits_per_s", json(row.lowest)},
          {"p50_bits_per_s", json(row.median)}, {"max_bits_per_s", json(row.highest)}};
}

static Json json(const PortHealth& port) {
  return {{"phase", json(port.phase)},
          {"host", port.host},
          {"device", port.device},
          {"port", port.port},
          {"rank", port.rank},
          {"observation_point", port.is_software ? "endpoint" : "nic"},
          {"duration_s", json(port.duration)},
          {"tx_utilization", json(port.sent)},
          {"rx_utilization", json(port.received)},
          {"ecn_marking_ratio", json(port.ecn_ratio)},
          {"counters", port.counters}};
}

static Json json(const Setup& setup) {
  return {{"ranks", setup.ranks},
          {"hosts", setup.hosts},
          {"backend", json(setup.backend)},
          {"transport", json(setup.transport)},
          {"wrapped_plugin", json(setup.wrapped_plugin)},
          {"library", json(setup.library)},
          {"library_version", json(setup.library_version)},
          {"timestamp_source", json(setup.timestamp_source)},
          {"line_rate_bits_per_s", json(setup.line_rate)},
          {"line_rate_source", json(setup.line_rate_source)},
          {"lab_burst_bytes", json(setup.lab_burst)},
          {"stolen_s", json(setup.stolen)},
          {"clock_error_s", json(setup.clock_error)},
          {"clock_source", json(setup.clock_source)},
          {"socket_timestamps", setup.socket_timestamps},
          {"queue_pairs_per_connection", json(setup.queue_pairs)},
          {"traffic_classes", setup.traffic_classes},
          {"tcp_congestion", json(setup.tcp_congestion)},
          {"simulated_fabric", json(setup.simulated_fabric)},
          {"gpu", json(setup.gpu)},
          {"gpudirect", json(setup.gpudirect)},
          {"connections", setup.connections > 0 ? Json(setup.connections) : Json{}},
          {"gpu_memory_connections",
           setup.connections > 0 ? Json(setup.gpu_memory_connections) : Json{}},
          {"nics", json(setup.nics)},
          {"binding", json(setup.binding)}};
}

constexpr std::size_t max_ranks_in_matrix = 128;

static Json json(const TrafficMatrix& traffic) {
  const std::size_t ranks = traffic.sent.size();
  Json matrix;
  if (traffic.has_flows && ranks <= max_ranks_in_matrix) {
    std::vector rows(ranks, std::vector<std::uint64_t>(ranks));
    for (const Flow& flow : traffic.flows) rows[flow.from][flow.to] += flow.bytes;
    matrix = rows;
  }
  return {{"phase", json(traffic.phase)},
          {"collective", traffic.collective},
          {"group", traffic.group},
          {"sent_bytes", traffic.sent},
          {"received_bytes", traffic.received},
          {"matrix_bytes", matrix}};
}

static Json nic_traffic_json(const Report& report) {
  std::map<std::string, std::vector<std::uint64_t>> by_phase;
  for (const TrafficMatrix& each : report.traffic) {
    std::vector<std::uint64_t>& sums = by_phase[each.phase];
    sums.resize(report.setup.ranks);
    std::ranges::transform(each.nic_sent, sums, sums.begin(), std::plus{});
  }
  Json all = Json::array();
  for (const auto& [phase, sums] : by_phase)
    all.push_back({{"phase", phase}, {"sent_bytes", sums}});
  return all;
}

static Json json(TimeSpan span) {
  if (span.is_empty()) return {};
  return {{"start_unix_s", json(from_ns(span.start_ns))},
          {"end_unix_s", json(from_ns(span.end_ns))}};
}

static Json json(const Coverage& coverage) {
  Json object = json(coverage.span);
  if (object.is_null()) return object;
  object["examined"] = json(coverage.detail);
  object["kept"] = json(coverage.with_operations);
  object["totals"] = !coverage.is_from_windows ? Json{}
                                               : Json{{"operations", coverage.operations},
                                                      {"transfers", coverage.transfers},
                                                      {"sent_bytes", coverage.sent_bytes}};
  return object;
}

static Json traffic_json(const Report& report) {
  // A traced job has a matrix for each communicator, so their size goes with the square of its own.
  constexpr std::size_t max_values = 1 << 21;
  const auto ranks = static_cast<std::size_t>(report.setup.ranks);
  const std::size_t per_rank = report.run.is_traced() && ranks <= max_ranks_in_matrix ? ranks : 1;
  const bool fits = report.traffic.size() * ranks * per_rank <= max_values;
  return fits ? json(report.traffic) : Json{};
}

std::string to_json(const Report& report) {
  const Json workloads = Json::parse(report.workloads, nullptr, false);
  Json document{{"complete", report.complete},
                {"lost_records", report.lost_records},
                {"capped_transfers", report.capped_transfers},
                {"unattributed_bytes", report.unattributed_bytes},
                {"running", report.running},
                {"sample", report.sample},
                {"stretch", json(report.coverage)},
                {"warnings", json(report.warnings)},
                {"setup", json(report.setup)},
                {"workloads", workloads.is_array() ? workloads : Json::array()},
                {"collectives", json(report.collectives)},
                {"phases", json(report.phases)},
                {"job", json(report.job)},
                {"arrival_rates", json(report.arrival_rates)},
                {"one_way", json(report.one_way)},
                {"fabric_health", json(report.ports)},
                {"notes", json(report.notes)}};
  for (const AnalyzerSpec& spec : analyzer_specs()) document[std::string{spec.key}] = Json::array();
  for (const Section& section : report.sections) document[section.key].push_back(json(section));
  if (!report.failure.empty()) document["failure"] = report.failure;
  document["setup"]["nvlink_rate_bits_per_s"] = json(report.hardware.nvlink_rate);
  Json& shortfalls = document["shortfalls"] = Json::array();
  for (const auto& [row, causes, summary] : report.shortfalls) {
    shortfalls.push_back(
        {{"row", row},
         {"share_of_predicted", json(report.collectives[row].share_of_predicted())},
         {"causes", causes},
         {"summary", summary}});
  }
  document["traffic"] = traffic_json(report);
  if (!report.run.is_measured()) document["nic_traffic"] = nic_traffic_json(report);
  add_diagnosis_json(document, report);
  add_log_json(document, report);
  add_switch_json(document, report);
  add_what_if_json(document, report);
  return json_document(document);
}

}  // namespace fabscope
