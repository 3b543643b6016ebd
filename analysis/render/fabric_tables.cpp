#include "analysis/render/report_tables.h"

#include <fmt/format.h>

#include <algorithm>

#include "analysis/render/format.h"

namespace fabscope {
namespace {

using Ports = std::vector<const PortHealth*>;

std::string name_of_phase(const std::string& phase, const char* otherwise) {
  return phase.empty() ? otherwise : phase;
}

TitledTable split_table(const Report& report) {
  Table table{1};
  table.add_row({"", "before and after its transfers (s)", "during them (s)", "before and after"});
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
  return {
      "A rank's mean time in communication, summed over its operations even where they overlap "
      "(endpoint)",
      table};
}

TitledTable one_way_table(const Report& report) {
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
  return {"A transfer from its posting (endpoint) to its arrival, with the sender's own queue",
          table};
}

TitledTable arrival_rate_table(const Report& report) {
  Table table{1};
  table.add_row({"", "queue pairs", "lowest", "median", "highest"});
  for (const ArrivalRates& row : report.arrival_rates) {
    table.add_row({name_of_phase(row.phase, "outside phases"), fmt::to_string(row.queue_pairs),
                   to_text(row.lowest), to_text(row.median), to_text(row.highest)});
  }
  return {"Arrival rate on a queue pair, between hardware timestamps (nic)", table};
}

std::optional<double> highest(const Ports& ports, auto&& value_of) {
  std::optional<double> maximum;
  for (const PortHealth* port : ports)
    maximum = std::max<std::optional<double>>(maximum, value_of(*port));
  return maximum;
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

/// Each of a host's ports shows the same.
bool is_of_host(std::string_view counter) { return counter.starts_with("tcp_"); }

/// Each counter but those of plain traffic that rose, with the port where it rose most.
void add_events(Table& table, const std::string& phase, const Ports& ports) {
  std::map<std::string, std::pair<std::uint64_t, const PortHealth*>> events;
  std::map<std::string, std::string> first_devices;
  for (const PortHealth* port : ports) {
    const bool is_first =
        first_devices.try_emplace(port->host, port->device).first->second == port->device;
    for (const auto& [name, delta] : port->counters) {
      if (delta == 0 || counts_plain_traffic(name) || (is_of_host(name) && !is_first)) continue;
      auto& [sum, worst] = events.try_emplace(name, 0, port).first->second;
      sum += delta;
      if (delta > worst->counters.at(name)) worst = port;
    }
  }
  for (const auto& [name, event] : events) {
    const PortHealth& worst = *event.second;
    table.add_row(
        {phase, name,
         is_of_host(name)
             ? worst.host + ", all ports"
             : fmt::format("{} {}{} (rank {})", worst.host, worst.device,
                           worst.port > 0 ? fmt::format(":{}", worst.port) : "", worst.rank),
         fmt::to_string(worst.counters.at(name)), fmt::to_string(event.first)});
  }
}

}  // namespace

bool counts_plain_traffic(std::string_view counter) {
  return counter.ends_with("x_bytes") || counter.ends_with("x_packets") ||
         counter.ends_with("_segments");
}

Tables time_tables(const Report& report) {
  Tables tables{split_table(report), arrival_rate_table(report), one_way_table(report)};
  std::erase_if(tables, [](const TitledTable& each) { return each.table.rows() == 1; });
  return tables;
}

Tables port_tables(const std::vector<PortHealth>& all) {
  std::vector<std::pair<std::string, Ports>> phases;
  std::set<std::string> names;
  for (const PortHealth& port : all) {
    auto phase = std::ranges::find(phases, port.phase, &std::pair<std::string, Ports>::first);
    if (phase == phases.end()) phase = phases.insert(phases.end(), {port.phase, {}});
    phase->second.push_back(&port);
    for (const auto& counter : port.counters) names.insert(counter.first);
  }
  if (phases.empty()) return {};

  Table loads{1};
  loads.add_banner(2, 4, "sent");
  loads.add_banner(5, 7, "received");
  loads.add_row({"", "ports", "mean", "P95", "P99", "mean", "P95", "P99", "ECN marked"});
  Table events{3};
  events.add_row({"", "counter", "most on", "on that port", "on all ports"});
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
  const auto software = std::ranges::count_if(all, &PortHealth::is_software);
  const char* point = software == 0                 ? "nic"
                      : software == std::ssize(all) ? "endpoint"
                                                    : "nic, endpoint";
  Tables tables;
  if (has_loads) {
    tables.push_back(
        {fmt::format("Link utilization, on the port where each is highest ({})", point), loads});
  }
  if (events.rows() > 1) {
    tables.push_back(
        {fmt::format("Port counters that rose, for all traffic on the port ({})", point), events});
  } else {
    tables.push_back({fmt::format("Of the ports' {}, none rose but those of plain traffic ({}).",
                                  counted(std::ssize(names), "counter"), point)});
  }
  return tables;
}

}  // namespace fabscope
