#include "analysis/analyzers/common/setup.h"

#include <algorithm>

namespace fabscope {

void SetupSums::add_rank(int rank, const trace::RankTrace& trace) {
  setup_.ranks = std::max({setup_.ranks, rank + 1, static_cast<int>(trace.integer("ranks"))});
  setup_.binding.resize(setup_.ranks);
  setup_.binding[rank] = trace.text("cpus");
  if (setup_.gpudirect.empty()) setup_.gpudirect = trace.text("gpudirect");
  for (const trace::ClockRow& alignment : trace.clock) {
    // Two ranks can be off in opposite directions.
    setup_.clock_error =
        std::max(setup_.clock_error.value_or(Seconds{0}), 2 * from_ns(alignment.error_ns));
  }
  if (trace.attributes.contains("stolen_ns"))
    setup_.stolen = std::max(setup_.stolen, std::optional{from_ns(trace.integer("stolen_ns"))});
  stamps_.add(trace.connections);
  for (const trace::ConnectionRow& connection : trace.connections) {
    if (connection.flows > 0 && trace.text("transport") == "tcp")
      setup_.sockets.insert(connection.flows);
    if (connection.bytes <= 0 || trace.text("transport") == "native") continue;
    ++setup_.connections;
    setup_.gpu_memory_connections += connection.gpu_bytes > 0;
    if (trace.text("transport") != "verbs") continue;
    setup_.queue_pairs = std::max(setup_.queue_pairs.value_or(0), connection.flows);
    if (connection.direction == trace::sending && connection.traffic_class != trace::unknown) {
      setup_.traffic_classes.insert(connection.traffic_class);
    }
  }
  for (const char* name : {"backend_fallback", "transport_fallback", "timestamp_fallback",
                           "clock_fallback", "nic_clock_fallback", "ignored_settings", "unseen"}) {
    if (reasons_[name].empty()) reasons_[name] = trace.text(name);
  }
}

Setup SetupSums::finish(const trace::RankTrace& first, const Network& network) const {
  Setup setup = setup_;
  setup.hosts = network.hosts();
  setup.is_loopback = network.is_loopback();
  setup.nics = network.nics();
  setup.backend = first.text("backend");
  setup.transport = first.text("transport");
  setup.library = first.text("library");
  setup.library_version = first.text("library_version");
  if (!first.text("timestamp_source").empty()) setup.timestamp_source = stamps_.name();
  setup.socket_timestamps = stamps_.kernel;
  setup.clock_source = first.text("clock_source");
  setup.simulated_fabric = first.text("simulated_fabric");
  setup.tcp_congestion = first.text("tcp_congestion");
  setup.wrapped_plugin = first.text("wrapped_plugin");
  setup.gpu = first.text("gpu");
  if (const auto rates = network.line_rates()) {
    setup.line_rate = rates->first;
    setup.line_rate_source = network.rate_was_given() ? first.text("line_rate_source") : "port";
  }
  if (const auto rate = first.number("nvlink_rate_bits_per_s"); rate > 0)
    setup.nvlink_rate = BitRate{*rate};
  if (const std::int64_t burst = first.integer("lab_burst_bytes"); burst > 0) {
    setup.lab_burst = Bytes{static_cast<std::uint64_t>(burst)};
  }
  return setup;
}

std::string SetupSums::reason(const std::string& attribute) const {
  const auto found = reasons_.find(attribute);
  return found == reasons_.end() ? "" : found->second;
}

}  // namespace fabscope
