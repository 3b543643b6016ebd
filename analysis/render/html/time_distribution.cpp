#include <fmt/format.h>

#include <cmath>

#include "analysis/render/html/result_charts.h"
#include "analysis/render/html/trace_charts.h"

namespace fabscope::html {
namespace {

/// A bin's end over its start.
constexpr double bin_growth = 1.02;

}  // namespace

TimeDistribution::TimeDistribution(const Report& report) {
  for (const CollectiveRow& row : report.collectives) {
    if (!row.time || report.is_trial(row)) continue;
    // A row of messages adds up many operations, such as a cache's layers.
    const std::string kind =
        report.run.is_traced() && row.collective == "alltoall" ? "sendrecv" : row.collective;
    const bool has_its_size =
        report.run.is_traced() ? kind != "sendrecv" : find_collective(kind).has_value();
    sketches_[{row.phase, kind, row.group}][has_its_size ? count_of(row.size) : 0].label =
        fmt::format("{}, {}", label_of(row),
                    has_its_size ? to_text(row.size) : "each batch of messages");
  }
}

void TimeDistribution::add_rank(const trace::RankTrace& trace) {
  for (const trace::OperationRow& operation : trace.operations) {
    const trace::PhaseRow* phase =
        operation.phase == trace::unknown ? nullptr : &trace.phases[operation.phase];
    if (operation.start_ns == trace::unknown || operation.end_ns <= operation.start_ns ||
        (phase ? phase->warmup : operation.is_emulated())) {
      continue;
    }
    const auto sizes = sketches_.find(
        std::tuple{phase ? phase->name : "", operation.is_message() ? "sendrecv" : operation.kind,
                   operation.group});
    if (sizes == sketches_.end()) continue;
    const auto size = sizes->second.size() == 1 ? sizes->second.begin()
                                                : sizes->second.find(operation.size_bytes);
    if (size == sizes->second.end()) continue;
    const auto time_ns = static_cast<double>(operation.end_ns - operation.start_ns);
    Sketch& sketch = size->second;
    ++sketch.bins[static_cast<int>(std::lround(std::log(time_ns) / std::log(bin_growth)))];
    ++sketch.count;
    sketch.total_ns += time_ns;
  }
}

Chart TimeDistribution::finish() const {
  std::vector<const Sketch*> all;
  for (const auto& sizes : sketches_) {
    for (const auto& size : sizes.second) {
      if (size.second.count > 0) all.push_back(&size.second);
    }
  }
  Chart chart{"latency",
              Chart::Kind::steps,
              "Distribution of an operation's time on a rank",
              {"Time, with any wait for peers", "s", true},
              {"Share at or below", "%"}};
  chart.caption = "Over all ranks and measured iterations, to within 1%.";
  keep_heaviest(all, chart, [](const Sketch* sketch) { return sketch->total_ns; });
  for (const Sketch* sketch : all) {
    Series& series = chart.series.emplace_back(Series{sketch->label});
    std::int64_t below = 0;
    for (const auto& [bin, count] : sketch->bins) {
      const double time = std::pow(bin_growth, bin) / 1e9;
      if (below == 0) series.add(time, 0);
      below += count;
      series.add(time, static_cast<double>(below) / static_cast<double>(sketch->count));
    }
  }
  return chart;
}

}  // namespace fabscope::html
