#include "analysis/output/text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "analysis/output/table.h"

namespace fabscope {
namespace {

constexpr const char* absent = "-";
constexpr std::size_t line_width = 100;

using Rows = std::span<const CollectiveRow>;

std::string wrapped(std::string_view first_indent, const std::string& sentence) {
  std::istringstream words{printable(sentence)};
  std::string text{first_indent};
  std::size_t line_start = 0;
  bool line_is_empty = true;
  for (std::string word; words >> word; line_is_empty = false) {
    if (!line_is_empty && text.size() - line_start + word.size() >= line_width) {
      line_start = text.size() + 1;
      text += "\n" + std::string(first_indent.size(), ' ');
    } else if (!line_is_empty) {
      text += ' ';
    }
    text += word;
  }
  return text + '\n';
}

/// At least four significant digits, and no exponent.
std::string figure(std::optional<double> value) {
  if (!value) return absent;
  if (*value == 0) return "0";
  const int magnitude = *value > 0 ? static_cast<int>(std::floor(std::log10(*value))) : 0;
  return fmt::format("{:.{}f}", *value, std::clamp(3 - magnitude, 0, 6));
}

std::string in_units(std::optional<Seconds> time, double per_second) {
  return time ? figure(time->count() * per_second) : absent;
}
std::string microseconds(std::optional<Seconds> time) { return in_units(time, 1e6); }
std::string or_absent(const std::string& text) { return text.empty() ? absent : text; }
std::string count_of(std::int64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_nics(const Setup& setup) {
  std::set<std::string> kinds;
  for (const Nic& nic : setup.nics) {
    kinds.insert(
        fmt::format("{} ({}{}MTU {})", nic.name, nic.driver.empty() ? "" : nic.driver + ", ",
                    nic.firmware.empty() ? "" : "firmware " + nic.firmware + ", ", nic.mtu));
  }
  return kinds.empty() ? "" : fmt::format(" on {}", fmt::join(kinds, ", "));
}

std::string describe_setup(const Report& report) {
  const Setup& setup = report.setup;
  std::string text =
      wrapped("ranks:      ", fmt::format("{} on {}", setup.ranks, count_of(setup.hosts, "host")));
  if (report.planned) {
    text = "A plan: nothing was sent.\n" + text;
  } else {
    if (!setup.backend.empty()) {
      text += wrapped("backend:    ", fmt::format("{} ({} {}{})", setup.backend, setup.library,
                                                  setup.library_version,
                                                  setup.gpu.empty() ? "" : ", " + setup.gpu));
    }
    text += wrapped("transport:  ",
                    or_absent(setup.transport) + describe_nics(setup) +
                        (setup.tcp_congestion.empty() ? "" : ", " + setup.tcp_congestion) +
                        (setup.gpudirect.empty() ? "" : ", GPUDirect RDMA by " + setup.gpudirect));
    const bool clocks_differ = setup.clock_error > Seconds{0};
    text +=
        wrapped("times:      ",
                "observed at the endpoint, in software" +
                    (clocks_differ ? "; clocks agree within " + to_text(*setup.clock_error) : ""));
  }
  if (!setup.line_rate) return text + "line rate:  unknown\n";
  const std::string& source = setup.line_rate_source;
  return text + fmt::format("line rate:  {} per rank ({})\n", to_text(*setup.line_rate),
                            source == "port"  ? "read from the ports"
                            : source == "lab" ? "the lab's shaped links"
                                              : "as given");
}

std::string fabric_bytes(const CollectiveRow& row) {
  return row.fabric_bytes_mean ? fmt::format("{:.0f}", *row.fabric_bytes_mean) : absent;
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
          row.efficiency() ? fmt::format("{:.1f}%", 100 * *row.efficiency()) : absent,
          fabric_bytes(row)};
}

std::string method_of(const CollectiveRow& row) {
  return row.algorithm.empty() ? "" : row.algorithm + "/" + row.protocol;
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

std::string heading(Rows rows, const nlohmann::json& workloads) {
  const CollectiveRow& row = rows.front();
  std::string text = printable(fmt::format(
      "{}{} on {} ({}){}, algo_factor {:.4g}", row.phase == row.collective ? "" : row.phase + ": ",
      row.collective, count_of(row.ranks, "rank"), row.group,
      row.root ? fmt::format(", root {}", *row.root) : "", row.algo_factor));
  if (!methods_differ(rows) && !method_of(row).empty()) text += ", " + printable(method_of(row));
  text += '\n';
  for (const auto& workload : workloads) {
    if (workload.contains("summary") && workload.value("phase", "") == row.phase) {
      text += wrapped("  ", workload.value("summary", ""));
    }
  }
  return text;
}

std::string describe_collectives(const Report& report) {
  const auto workloads = nlohmann::json::parse(report.workloads, nullptr, false);
  std::string text;
  for (Rows rest = report.collectives; !rest.empty();) {
    const CollectiveRow& first = rest.front();
    const auto end = std::ranges::find_if(rest, [&](const CollectiveRow& row) {
      return row.phase != first.phase || row.collective != first.collective ||
             row.group != first.group;
    });
    const Rows rows{rest.begin(), end};
    text += "\n" + heading(rows, workloads) +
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
  text += describe_setup(report) + describe_collectives(report) + describe_job(report);
  if (!report.notes.empty()) text += '\n';
  for (const std::string& note : report.notes) text += wrapped("* ", note);
  return text;
}

}  // namespace fabscope
