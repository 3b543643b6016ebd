#include "analysis/output/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace fabscope {
namespace {

using Json = nlohmann::ordered_json;

Json json(const std::string& text) { return text.empty() ? Json{} : Json(text); }
Json json(Seconds time) { return time.count(); }
Json json(Bytes size) { return size.count; }
Json json(BitRate rate) { return rate.bits_per_s; }
Json json(std::int64_t number) { return number; }
Json json(int number) { return number; }
Json json(double number) { return number; }

Json json(const TimeStatistics& time) {
  return {{"mean", json(time.mean)},
          {"p50", json(time.p50)},
          {"p95", json(time.p95)},
          {"p99", json(time.p99)},
          {"max", json(time.max)}};
}

template <typename T>
Json json(const std::optional<T>& value) {
  return value ? json(*value) : Json{};
}

/// A mean of bytes that is whole is written as an integer.
Json byte_count(std::optional<double> bytes) {
  return bytes && *bytes == std::floor(*bytes) ? Json(std::llround(*bytes)) : json(bytes);
}

void add_bandwidth(Json& object, const std::optional<Bandwidth>& bandwidth) {
  object["algbw_gbytes_per_s"] = bandwidth ? json(bandwidth->algbw_gbytes_per_s) : Json{};
  object["busbw_gbytes_per_s"] = bandwidth ? json(bandwidth->busbw_gbytes_per_s) : Json{};
}

Json json(const CollectiveRow& row) {
  Json object{{"collective", row.collective},
              {"phase", row.phase},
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
              {"observation_point", row.time ? Json("endpoint") : Json{}},
              {"time_s", json(row.time)}};
  add_bandwidth(object, row.bandwidth);
  object["line_rate_fraction"] = json(row.efficiency());
  object["roofline_time_s"] = json(row.roofline_time);
  object["fabric_bytes_per_rank"] = byte_count(row.fabric_bytes_mean);
  object["fabric_bytes_per_rank_max"] = json(row.fabric_bytes_max);
  Json& average = object["nccl_tests"];
  if (row.average_time) {
    average["time_s"] = json(row.average_time);
    add_bandwidth(average, row.average_bandwidth);
  }
  return object;
}

Json json(const JobTimes& times) {
  Json object = times.name.empty() ? Json::object() : Json{{"phase", times.name}};
  object["jct_s"] = json(times.jct);
  object["roofline_jct_s"] = json(times.roofline);
  object["jct_ratio"] = json(times.ratio());
  object["fabric_bound_jct_s"] = json(times.fabric_bound);
  object["compute_s"] = json(times.compute);
  return object;
}

Json json(const Nic& nic) {
  return {{"host", nic.host},
          {"device", nic.name},
          {"port", nic.port},
          {"driver", json(nic.driver)},
          {"firmware", json(nic.firmware)},
          {"mtu_bytes", nic.mtu},
          {"port_rate_bits_per_s", json(nic.port_rate)}};
}

template <typename T>
Json json(const std::vector<T>& values) {
  Json array = Json::array();
  for (const T& value : values) array.push_back(json(value));
  return array;
}

Json json(const Setup& setup) {
  return {{"ranks", setup.ranks},
          {"hosts", setup.hosts},
          {"backend", json(setup.backend)},
          {"transport", json(setup.transport)},
          {"library", json(setup.library)},
          {"library_version", json(setup.library_version)},
          {"timestamp_source", json(setup.timestamp_source)},
          {"line_rate_bits_per_s", json(setup.line_rate)},
          {"line_rate_source", json(setup.line_rate_source)},
          {"lab_burst_bytes", json(setup.lab_burst)},
          {"clock_error_s", json(setup.clock_error)},
          {"tcp_congestion", json(setup.tcp_congestion)},
          {"gpu", json(setup.gpu)},
          {"gpudirect", json(setup.gpudirect)},
          {"nics", json(setup.nics)},
          {"binding", json(setup.binding)}};
}

}  // namespace

std::string to_json(const Report& report) {
  const Json workloads = Json::parse(report.workloads, nullptr, false);
  const Json document{{"complete", report.complete},
                      {"lost_records", report.lost_records},
                      {"capped_transfers", report.capped_transfers},
                      {"warnings", json(report.warnings)},
                      {"setup", json(report.setup)},
                      {"workloads", workloads.is_array() ? workloads : Json::array()},
                      {"collectives", json(report.collectives)},
                      {"phases", json(report.phases)},
                      {"job", json(report.job)},
                      {"findings", Json::array()},
                      {"notes", json(report.notes)}};
  return document.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace fabscope
