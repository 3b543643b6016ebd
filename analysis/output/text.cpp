#include "analysis/output/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "analysis/output/fabric_text.h"
#include "analysis/output/format.h"
#include "analysis/output/table.h"
#include "analysis/output/traced_text.h"

namespace fabscope {
namespace {

using Rows = std::span<const CollectiveRow>;

std::string describe_nics(const Setup& setup) {
  std::set<std::string> kinds;
  for (const Nic& nic : setup.nics) {
    std::vector<std::string> facts{
        nic.model,
        nic.link,
        nic.driver,
        nic.firmware.empty() ? "" : "firmware " + nic.firmware,
        nic.bonded_ports ? "a bond of " + counted(nic.bonded_ports, "port") : "",
        nic.port_rate ? to_text(*nic.port_rate) : "",
        nic.mtu > 0 ? fmt::format("MTU {}", nic.mtu) : ""};
    std::erase(facts, "");
    kinds.insert(facts.empty() ? nic.name
                               : fmt::format("{} ({})", nic.name, fmt::join(facts, ", ")));
  }
  return kinds.empty() ? "" : fmt::format(" on {}", fmt::join(kinds, ", "));
}

std::string describe_transport(const Setup& setup) {
  if (setup.transport == "native") return "native (the one that NCCL chose)";
  std::string text = or_absent(setup.transport) +
                     (setup.wrapped_plugin.empty() ? "" : " around " + setup.wrapped_plugin) +
                     describe_nics(setup);
  if (!setup.tcp_congestion.empty()) text += ", " + setup.tcp_congestion;
  if (setup.queue_pairs)
    text += ", " + counted(*setup.queue_pairs, "queue pair") + " per connection";
  if (!setup.traffic_classes.empty()) {
    text += fmt::format(", traffic class {}", fmt::join(setup.traffic_classes, " and "));
  }
  return text + (setup.gpudirect.empty() ? "" : ", GPUDirect RDMA by " + setup.gpudirect);
}

std::string describe_times(const Setup& setup) {
  std::string text = "observed at the endpoint, in software";
  if (setup.timestamp_source == "hardware" || setup.timestamp_source == "mixed") {
    text = fmt::format("operations at the endpoint, in software; {}completions by the NIC's clock",
                       setup.timestamp_source == "mixed" ? "some " : "");
  } else if (setup.socket_timestamps) {
    text += ", with the kernel's socket timestamps";
  }
  if (setup.clock_error > Seconds{0})
    text += "; clocks agree within " + to_text(*setup.clock_error);
  return text + (setup.clock_source == "ptp" ? ", if PTP holds" : "");
}

std::string describe_setup(const Report& report) {
  const Setup& setup = report.setup;
  std::string text =
      wrapped("ranks:      ", fmt::format("{} on {}", setup.ranks, counted(setup.hosts, "host")));
  if (report.planned) {
    text = "A plan: nothing was sent.\n" + text;
  } else {
    if (!setup.backend.empty()) {
      text += wrapped("backend:    ", fmt::format("{} ({} {}{})", setup.backend, setup.library,
                                                  setup.library_version,
                                                  setup.gpu.empty() ? "" : ", " + setup.gpu));
    }
    text += wrapped("transport:  ", describe_transport(setup)) +
            wrapped("times:      ", describe_times(setup));
  }
  if (!setup.line_rate) return text + "line rate:  unknown\n";
  const std::string& source = setup.line_rate_source;
  return text + fmt::format("line rate:  {} per rank ({})\n", to_text(*setup.line_rate),
                            source == "port"  ? "read from the ports"
                            : source == "lab" ? "the lab's shaped links"
                                              : "as given");
}

std::string most_fabric_bytes(const CollectiveRow& row) {
  return row.fabric_bytes_max ? fmt::to_string(row.fabric_bytes_max->count) : absent;
}

std::string planned_table(Rows rows) {
  Table table;
  table.add_row({"size", "type", "redop", "iters", "S_fabric", "S_fabric", "at line rate"});
  table.add_row({"(B)", "", "", "", "mean (B)", "max (B)", "(us)"});
  for (const CollectiveRow& row : rows) {
    table.add_row({fmt::to_string(row.size.count), row.datatype, or_absent(row.reduction),
                   fmt::to_string(row.iterations), fabric_bytes(row), most_fabric_bytes(row),
                   microseconds(row.roofline_time)});
  }
  return table.render();
}

std::vector<std::string> measured_cells(const CollectiveRow& row) {
  const auto part = [](const std::optional<Bandwidth>& bandwidth, double Bandwidth::*which) {
    return bandwidth ? figure(*bandwidth.*which) : absent;
  };
  const TimeStatistics& time = row.time.value();
  return {fmt::to_string(row.size.count),
          row.datatype,
          or_absent(row.reduction),
          fmt::to_string(row.iterations),
          microseconds(row.average_time),
          part(row.average_bandwidth, &Bandwidth::algbw_gbytes_per_s),
          part(row.average_bandwidth, &Bandwidth::busbw_gbytes_per_s),
          row.wrong ? fmt::to_string(*row.wrong) : "N/A",
          microseconds(time.p50),
          microseconds(time.p95),
          microseconds(time.p99),
          part(row.bandwidth, &Bandwidth::busbw_gbytes_per_s),
          percent(row.efficiency()),
          fabric_bytes(row)};
}

/// Whether the algorithm or protocol changes with the size, and so needs a column.
bool methods_differ(Rows rows) {
  return !std::ranges::all_of(
      rows, [&](const CollectiveRow& row) { return method_of(row) == method_of(rows.front()); });
}

std::string measured_table(Rows rows) {
  const bool has_methods = methods_differ(rows);
  Table table;
  const bool is_uneven = std::ranges::any_of(rows, [](const CollectiveRow& row) {
    return row.fabric_bytes_max &&
           static_cast<double>(row.fabric_bytes_max->count) > 1.1 * *row.fabric_bytes_mean;
  });
  const auto add = [&](std::vector<std::string> cells, const std::string& most,
                       const std::string& method) {
    if (is_uneven) cells.push_back(most);
    if (has_methods) cells.push_back(method);
    table.add_row(std::move(cells));
  };
  table.add_banner(4, 7, "as nccl-tests");
  table.add_banner(8, 12, "by the slowest rank");
  add({"size", "type", "redop", "iters", "time", "algbw", "busbw", "#wrong", "P50", "P95", "P99",
       "BusBW", "of line", "S_fabric"},
      "S_fabric", "algorithm");
  add({"(B)", "", "", "", "(us)", "(GB/s)", "(GB/s)", "", "(us)", "(us)", "(us)", "(GB/s)", "rate",
       "mean (B)"},
      "max (B)", "");
  for (const CollectiveRow& row : rows) {
    add(measured_cells(row), most_fabric_bytes(row), method_of(row));
  }
  return table.render();
}

std::string heading(Rows rows, const nlohmann::json& workloads, bool opens_phase) {
  const CollectiveRow& row = rows.front();
  std::string text = printable(fmt::format(
      "{}{} on {} ({}){}, algo_factor {:.4g}", row.phase == row.collective ? "" : row.phase + ": ",
      row.collective, counted(row.ranks, "rank"), row.group,
      row.root ? fmt::format(", root {}", *row.root) : "", row.algo_factor));
  if (!methods_differ(rows) && !method_of(row).empty()) text += ", " + printable(method_of(row));
  text += '\n';
  for (const auto& workload : workloads) {
    if (opens_phase && workload.contains("summary") && workload.value("phase", "") == row.phase) {
      text += wrapped("  ", workload.value("summary", ""));
    }
  }
  return text;
}

/// With the rows of each phase, collective and group together, where the first of them stood.
std::vector<CollectiveRow> in_tables(std::vector<CollectiveRow> rows) {
  std::map<std::tuple<std::string, std::string, std::string>, std::size_t> tables;
  const auto table_of = [&](const CollectiveRow& row) {
    return tables.try_emplace({row.phase, row.collective, row.group}, tables.size()).first->second;
  };
  std::ranges::for_each(rows, table_of);
  std::ranges::stable_sort(rows, {}, table_of);
  return rows;
}

std::string describe_collectives(const Report& report) {
  const auto workloads = nlohmann::json::parse(report.workloads, nullptr, false);
  std::string text;
  const std::vector<CollectiveRow> all = in_tables(report.collectives);
  for (Rows rest = all; !rest.empty();) {
    const CollectiveRow& first = rest.front();
    const auto end = std::ranges::find_if(rest, [&](const CollectiveRow& row) {
      return row.phase != first.phase || row.collective != first.collective ||
             row.group != first.group;
    });
    const Rows rows{rest.begin(), end};
    const bool opens_phase = rest.size() == all.size() || (&first - 1)->phase != first.phase;
    text += "\n" + heading(rows, workloads, opens_phase) +
            (report.planned ? planned_table(rows) : measured_table(rows));
    rest = rest.subspan(rows.size());
  }
  return text;
}

std::string describe_job(const Report& report) {
  if (report.phases.empty()) return "";
  Table table{1};
  table.add_row(
      {"", "JCT (s)", "Roofline JCT (s)", "JCT ratio", "fabric bound (s)", "compute (s)"});
  const auto add = [&](const std::string& name, const JobTimes& times) {
    table.add_row({name, in_units(times.jct, 1), in_units(times.roofline, 1), figure(times.ratio()),
                   in_units(times.fabric_bound, 1), in_units(times.compute, 1)});
  };
  if (report.phases.size() > 1 || report.phases.front().jct != report.job.jct) {
    for (const JobTimes& phase : report.phases) add(phase.name, phase);
  }
  add("whole job", report.job);
  return "\n" + table.render();
}

}  // namespace

std::string to_text(const Report& report) {
  std::string text;
  for (const std::string& warning : report.warnings) text += wrapped("! ", warning);
  if (!text.empty()) text += '\n';
  if (!report.logged_runs.empty()) {
    text += describe_log(report);
  } else {
    text += describe_setup(report) +
            (report.traced ? describe_traced(report) : describe_collectives(report)) +
            describe_results(report) + describe_job(report) + describe_diagnosis(report) +
            describe_fabric(report) + describe_switches(report) + describe_what_if(report);
  }
  if (!report.notes.empty()) text += '\n';
  for (const std::string& note : report.notes) text += wrapped("* ", note);
  return text;
}

}  // namespace fabscope
