#include "analysis/render/html/result_charts.h"

#include <fmt/format.h>

#include "analysis/render/format.h"
#include "analysis/render/html/scale.h"

namespace fabscope::html {
namespace {

struct Curve {
  std::string label;
  std::multimap<double, double> busbw_by_size{};
  double time = 0;
};

/// A log's in-place rows are drawn only if it has no others.
std::vector<Curve> busbw_curves(const Report& report) {
  const auto& rows = report.collectives;
  const bool has_out_of_place =
      std::ranges::any_of(rows, [](const CollectiveRow& row) { return row.in_place == false; });
  std::vector<Curve> curves;
  std::map<std::string, std::size_t> places;
  for (const CollectiveRow& row : rows) {
    if (!row.bandwidth || row.size.count == 0 || (row.in_place == true && has_out_of_place))
      continue;
    if (report.is_trial(row)) continue;
    const LoggedRun* run = row.in_place ? &report.logged_runs[row.logged_run] : nullptr;
    std::string label = label_of(row);
    if (report.logged_runs.size() > 1) label = fmt::format("run {}: {}", row.logged_run + 1, label);
    if (!row.datatype.empty()) label += ", " + row.datatype;
    if (!run || run->ranks) label += fmt::format(", n={}", row.ranks);
    if (!run || run->algo_factor) label += fmt::format(", algo_factor {:.4g}", row.algo_factor);
    const auto [place, is_new] = places.try_emplace(label, curves.size());
    if (is_new) curves.push_back({label});
    Curve& curve = curves[place->second];
    curve.busbw_by_size.emplace(row.size.count, row.bandwidth->busbw_gbytes_per_s);
    curve.time +=
        (row.time ? row.time->mean * row.iterations : row.average_time.value_or(Seconds{0}))
            .count();
  }
  return curves;
}

}  // namespace

Chart busbw_chart(const Report& report) {
  const Setup& setup = report.setup;
  Chart chart{
      "busbw", Chart::Kind::line, "BusBW against size", {"Size", "B", true}, {"BusBW", "GB/s"}};
  const bool exceeds_nics = std::ranges::any_of(report.collectives, [](const CollectiveRow& row) {
    return row.roofline_time && row.busiest_nic_time &&
           *row.busiest_nic_time < 0.9 * *row.roofline_time;
  });
  if (!exceeds_nics) chart.line_rate = rate_in(setup.line_rate, chart.y.unit);
  chart.caption = !report.run.is_log() ? "Each iteration is timed by its slowest rank."
                                       : "nccl-tests' own average, out of place if it has both.";
  if (!setup.library.empty())
    chart.caption += fmt::format(" Library: {}.", setup.library_and_version());
  if (!setup.line_rate) chart.caption += " The line rate is not known; --line-rate gives it.";
  if (exceeds_nics)
    chart.caption += " Some of its bytes cross no NIC, so the line rate is no limit to it.";
  if (setup.lab_burst) {
    chart.caption += fmt::format(
        " The lab's links let {} through at once, so small sizes can read "
        "above the line rate.",
        to_text(*setup.lab_burst));
  }
  std::vector<Curve> curves = busbw_curves(report);
  keep_heaviest(curves, chart, [](const Curve& curve) { return curve.time; });
  for (const Curve& curve : curves) {
    Series& series = chart.series.emplace_back(Series{curve.label});
    for (const auto& [size, busbw] : curve.busbw_by_size) series.add(size, busbw);
  }
  return chart;
}

Chart waterfall_chart(const Report& report) {
  Chart chart{"waterfall", Chart::Kind::waterfall, "", {"Time above the Roofline JCT", "s"}, {""}};
  const Diagnosis& diagnosis = report.diagnosis;
  const auto widest = std::ranges::max_element(diagnosis.phase_gaps, {}, &Gap::total);
  if (!diagnosis.gap && widest == diagnosis.phase_gaps.end()) return chart;
  const Gap& gap = diagnosis.gap ? *diagnosis.gap : *widest;
  JobTimes times = report.job;
  if (!diagnosis.gap) {
    const auto phase = std::ranges::find_if(report.phases, [&](const JobTimes& each) {
      return each.name == gap.phase && each.jct && each.fabric_bound &&
             std::chrono::abs(*each.jct - *each.fabric_bound - gap.total) < Seconds{1e-6};
    });
    times = phase == report.phases.end() ? JobTimes{} : *phase;
  }
  if (!times.jct || !times.roofline || !times.fabric_bound) return chart;
  chart.title =
      fmt::format("From the Roofline JCT of {} to the JCT of {}{}", to_text(*times.roofline),
                  to_text(*times.jct), diagnosis.gap ? "" : ", in " + gap.phase);
  chart.caption = fmt::format(
      "The first step leads to the fabric bound, {}, which allows for overlap, NVLink and pipeline "
      "bubbles. Each other is what the critical path would gain without that delay.{}",
      to_text(*times.fabric_bound),
      gap.header_overhead ? "" : " The headers' size is not known, so they are in the remainder.");
  chart.series = {{"adds time"}, {"takes time away"}, {"the whole gap", Series::Style::muted}};
  const auto add = [&](const char* name, std::size_t series, Seconds from, Seconds to) {
    const auto row = static_cast<double>(chart.y.ticks.size());
    chart.y.ticks.push_back({row, name});
    chart.series[series].add(from.count(), row, to.count());
  };
  Seconds reached{0};
  for (const auto& [name, part] :
       std::initializer_list<std::pair<const char*, std::optional<Seconds>>>{
           {"to the fabric bound", *times.fabric_bound - *times.roofline},
           {"header overhead", gap.header_overhead},
           {"compute overrun", gap.compute_overrun},
           {"late arrival", gap.late_arrival},
           {"inside the host", gap.intra_node},
           {"host-side stalls", gap.host_stalls},
           {"latency", gap.latency},
           {"slow transfer", gap.slow_transfer},
           {"remainder", gap.remainder()}}) {
    if (!part) continue;
    const Seconds step = from_ns(to_ns(*part));  // Without the noise of a difference.
    add(name, step < Seconds{0}, reached, reached + step);
    reached += step;
  }
  add("JCT less the Roofline", 2, Seconds{0}, *times.jct - *times.roofline);
  return chart;
}

}  // namespace fabscope::html
