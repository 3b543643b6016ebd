#include "analysis/output/fabric_text.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/output/format.h"
#include "analysis/output/table.h"

namespace fabscope {
namespace {

using Ports = std::vector<const PortHealth*>;

std::string name_of_phase(const std::string& phase, const char* otherwise) {
  return phase.empty() ? otherwise : phase;
}

std::string describe_split(const Report& report) {
  Table table{1};
  table.add_row({"", "inside the node (s)", "with the fabric (s)", "inside"});
  for (const JobTimes& phase : report.phases) {
    TimeSplit sum;
    bool is_known = true;
    for (const CollectiveRow& row : report.collectives) {
      if (row.phase != phase.name) continue;
      is_known &= row.split.has_value();
      sum.intra_node += row.split.value_or(TimeSplit{}).intra_node * row.iterations;
      sum.fabric += row.split.value_or(TimeSplit{}).fabric * row.iterations;
    }
    if (!is_known || sum.intra_node + sum.fabric <= Seconds{0}) continue;
    table.add_row({phase.name, in_units(sum.intra_node, 1), in_units(sum.fabric, 1),
                   percent(sum.intra_node / (sum.intra_node + sum.fabric))});
  }
  if (table.rows() == 1) return "";
  return "\nA rank's mean time in communication (endpoint)\n" + table.render();
}

std::string describe_one_way(const Report& report) {
  if (report.one_way.empty()) return "";
  Table table{2};
  table.add_row({"", "arrival timed by", "samples", "P50 (us)", "P99 (us)", "clocks +/- (us)"});
  for (const OneWayTimes& row : report.one_way) {
    table.add_row({name_of_phase(row.phase, "outside phases"),
                   row.stamped_by == StampedBy::nic      ? "the NIC (nic)"
                   : row.stamped_by == StampedBy::kernel ? "the kernel (endpoint)"
                                                         : "polling (endpoint)",
                   fmt::to_string(row.samples), microseconds(row.time.p50),
                   microseconds(row.time.p99), microseconds(row.clock_error)});
  }
  return "\nA transfer from its posting (endpoint) to its arrival, with the sender's own queue\n" +
         table.render();
}

std::string describe_arrival_rates(const Report& report) {
  if (report.arrival_rates.empty()) return "";
  Table table{1};
  table.add_row({"", "queue pairs", "lowest", "median", "highest"});
  for (const ArrivalRates& row : report.arrival_rates) {
    table.add_row({name_of_phase(row.phase, "outside phases"), fmt::to_string(row.queue_pairs),
                   to_text(row.lowest), to_text(row.median), to_text(row.highest)});
  }
  return "\nArrival rate on a queue pair, between hardware timestamps (nic)\n" + table.render();
}

std::optional<double> highest(const Ports& ports, auto&& value_of) {
  std::optional<double> most;
  for (const PortHealth* port : ports)
    most = std::max<std::optional<double>>(most, value_of(*port));
  return most;
}

std::vector<std::string> utilization_cells(const Ports& ports) {
  std::vector<std::string> cells;
  for (const auto way : {&PortHealth::sent, &PortHealth::received}) {
    const auto add = [&](auto part) {
      cells.push_back(percent(highest(ports, [&](const PortHealth& port) {
        return port.*way ? std::optional<double>{*(port.*way).*part} : std::nullopt;
      })));
    };
    add(&Utilization::mean);
    add(&Utilization::p95);
    add(&Utilization::p99);
  }
  return cells;
}

/// Each counter but those of plain traffic that rose, with the port where it rose most.
void add_events(Table& table, const std::string& phase, const Ports& ports) {
  std::map<std::string, std::pair<std::uint64_t, const PortHealth*>> events;
  for (const PortHealth* port : ports) {
    for (const auto& [name, delta] : port->counters) {
      if (delta == 0 || name.ends_with("x_bytes") || name.ends_with("x_packets") ||
          name.ends_with("_segments"))
        continue;
      auto& [sum, worst] = events.try_emplace(name, 0, port).first->second;
      sum += delta;
      if (delta > worst->counters.at(name)) worst = port;
    }
  }
  for (const auto& [name, event] : events) {
    const PortHealth& worst = *event.second;
    table.add_row({phase, name,
                   fmt::format("{} {}{} (rank {})", worst.host, worst.device,
                               worst.port > 0 ? fmt::format(":{}", worst.port) : "", worst.rank),
                   fmt::to_string(worst.counters.at(name)), fmt::to_string(event.first)});
  }
}

std::string describe_ports(const Report& report) {
  std::vector<std::pair<std::string, Ports>> phases;
  std::set<std::string> names;
  for (const PortHealth& port : report.ports) {
    auto phase = std::ranges::find(phases, port.phase, &std::pair<std::string, Ports>::first);
    if (phase == phases.end()) phase = phases.insert(phases.end(), {port.phase, {}});
    phase->second.push_back(&port);
    for (const auto& counter : port.counters) names.insert(counter.first);
  }
  if (phases.empty()) return "";

  Table loads{1};
  loads.add_banner(2, 4, "sent");
  loads.add_banner(5, 7, "received");
  loads.add_row({"", "ports", "mean", "P95", "P99", "mean", "P95", "P99", "ECN marked"});
  Table events{3};
  events.add_row({"", "counter", "most on", "there", "on all ports"});
  bool has_loads = false;
  for (const auto& [phase, ports] : phases) {
    const std::string name = name_of_phase(phase, "whole run");
    const auto marked = highest(ports, [](const PortHealth& port) { return port.ecn_ratio; });
    std::vector<std::string> cells = utilization_cells(ports);
    cells.push_back(marked ? figure(100 * *marked) + "%" : absent);
    has_loads |= std::ranges::count(cells, absent) < std::ssize(cells);
    cells.insert(cells.begin(), {name, fmt::to_string(ports.size())});
    loads.add_row(std::move(cells));
    add_events(events, name, ports);
  }
  const auto software = std::ranges::count_if(report.ports, &PortHealth::is_software);
  const char* point = software == 0                          ? "nic"
                      : software == std::ssize(report.ports) ? "endpoint"
                                                             : "nic, endpoint";
  return (has_loads ? fmt::format("\nLink utilization, on the port where each is highest ({})\n{}",
                                  point, loads.render())
                    : "") +
         (events.rows() > 1
              ? fmt::format("\nPort counters that rose, for all traffic on the port ({})\n{}",
                            point, events.render())
              : fmt::format("\nOf the ports' {}, none rose but those of plain traffic ({}).\n",
                            counted(std::ssize(names), "counter"), point));
}

}  // namespace

std::string describe_fabric(const Report& report) {
  return describe_split(report) + describe_arrival_rates(report) + describe_one_way(report) +
         describe_ports(report);
}

}  // namespace fabscope
