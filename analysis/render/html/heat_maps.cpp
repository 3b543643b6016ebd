#include <fmt/format.h>

#include "analysis/render/html/result_charts.h"

namespace fabscope::html {
namespace {

/// Ranks in as many blocks as can be told apart.
class RankGrid {
 public:
  explicit RankGrid(int ranks)
      : ranks_{ranks}, block_{std::max(1, (ranks + maximum - 1) / maximum)} {}

  /// Empty until it is given a value.
  std::optional<double>& cell(int from, int to) {
    return cells_[from / block_ * maximum + to / block_];
  }
  [[nodiscard]] bool has(int rank) const { return rank >= 0 && rank < ranks_; }

  /// `rule` says what a block of several ranks shows.
  [[nodiscard]] Chart chart(std::string title, Axis value, std::string caption,
                            const char* rule) const {
    Chart chart{"heat_map",
                Chart::Kind::heat_map,
                std::move(title),
                {"Receiving rank"},
                {"Sending rank"},
                std::move(value),
                {{}}};
    chart.caption = std::move(caption);
    if (block_ > 1) {
      chart.caption += fmt::format(
          " A cell has {} of {} senders and as many receivers, and is named "
          "by the first.",
          rule, block_);
    }
    for (int index = 0; index * block_ < ranks_; ++index)
      chart.x.ticks.push_back({static_cast<double>(index), fmt::to_string(index * block_)});
    chart.y.ticks = chart.x.ticks;
    for (int row = 0; row < maximum; ++row) {
      for (int column = 0; column < maximum; ++column) {
        if (const auto& each = cells_[row * maximum + column])
          chart.series[0].add(column, row, *each);
      }
    }
    return chart;
  }

 private:
  static constexpr int maximum = 64;

  int ranks_, block_;
  std::vector<std::optional<double>> cells_ = std::vector<std::optional<double>>(maximum * maximum);
};

}  // namespace

Chart traffic_heat_map(const Report& report) {
  RankGrid grid{report.setup.ranks};
  // A part of the flows would pass for all.
  if (std::ranges::all_of(report.traffic, &TrafficMatrix::has_flows)) {
    for (const TrafficMatrix& matrix : report.traffic) {
      for (const Flow& flow : matrix.flows) {
        if (!grid.has(flow.from) || !grid.has(flow.to)) continue;
        std::optional<double>& cell = grid.cell(flow.from, flow.to);
        cell = cell.value_or(0) + static_cast<double>(flow.bytes);
      }
    }
  }
  Chart chart =
      grid.chart("Bytes from rank to rank", {"Payload", "B"},
                 "Payload across the fabric, in all measured iterations. Grey is none.", "the sum");
  chart.name = "traffic";
  return chart;
}

Chart rate_heat_map(const Report& report) {
  RankGrid grid{report.setup.ranks};
  for (const auto& [ranks, times] : report.diagnosis.pairs) {
    if (!grid.has(ranks.first) || !grid.has(ranks.second)) continue;
    std::optional<double>& cell = grid.cell(ranks.first, ranks.second);
    cell = std::min(cell.value_or(1), times.needed_ns / times.busy_ns);
  }
  return grid.chart("Each pair's rate against its expected rate", {"Of the expected rate", "%"},
                    "The expected rate is what the pair's two ports had room for, beside their "
                    "other traffic. Red is slow, and grey is no flow that was examined.",
                    "the slowest pair");
}

Chart goodput_heat_map(const Section& result, int ranks) {
  RankGrid grid{ranks};
  for (const Section::Flow& flow : result.flows) {
    if (!grid.has(flow.from) || !grid.has(flow.to)) continue;
    std::optional<double>& cell = grid.cell(flow.from, flow.to);
    cell = std::min(cell.value_or(flow.goodput.bits_per_s), flow.goodput.bits_per_s);
  }
  return grid.chart(
      fmt::format("{}, {}: goodput from rank to rank", result.phase, to_text(result.size)),
      {"Goodput", "bit/s"},
      fmt::format("The slowest {} flows. Grey is no flow, or a faster one.", result.flows.size()),
      "the slowest flow");
}

}  // namespace fabscope::html
