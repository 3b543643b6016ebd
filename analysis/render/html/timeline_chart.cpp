#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analysis/render/html/trace_charts.h"

namespace fabscope::html {
namespace {

/// A row has no more spans of phases than this, and no more of compute.
constexpr std::size_t timeline_columns = 400;

}  // namespace

void TimelineChart::add_rank(const RankView& view, bool is_traced) {
  using enum Series::Style;
  const auto row = static_cast<double>(chart_.y.ticks.size());
  chart_.y.ticks.push_back({row, fmt::format("{}{}", view.is_suspect ? "► " : "", view.rank)});
  const auto end_of = [&](std::int64_t end_ns) {
    return end_ns == trace::unknown ? HUGE_VAL : view.seconds(end_ns);
  };
  Track phases{row}, work{row};
  for (const trace::PhaseRow& phase : view.trace.phases) {
    if (phase.start_ns == trace::unknown) continue;
    add(phases,
        phase.end_ns == trace::unknown ? "unfinished"
        : phase.warmup                 ? "set-up, warm-up and checks"
                                       : phase.name,
        phase.warmup && phase.end_ns != trace::unknown ? muted : plain,
        view.seconds(phase.start_ns), end_of(phase.end_ns));
  }
  for (const trace::OperationRow& operation : view.trace.operations) {
    if (operation.start_ns == trace::unknown || operation.end_ns == trace::unknown) continue;
    const double from = view.seconds(operation.start_ns);
    const double to = view.seconds(operation.end_ns);
    if (view.trace.phases.empty()) {
      add(phases, operation.kind, plain, from, to);
    } else if (is_traced || operation.kind == "compute") {
      add(work, is_traced ? "in NCCL" : "compute", thin, from, to);
    }
  }
  if (!view.trace.counters.empty())
    last_ = std::max(last_, view.seconds(view.trace.counters.back().time_ns));
  tracks_.push_back(std::move(phases));
  tracks_.push_back(std::move(work));
}

void TimelineChart::add(Track& track, std::string_view label, Series::Style style, double from,
                        double to) {
  const auto index_of = [&](std::string_view name) -> std::size_t {
    const auto is_it = [&](const Series& each) {
      return each.label == name && each.style == style;
    };
    return std::ranges::find_if(chart_.series, is_it) - chart_.series.begin();
  };
  std::size_t series = index_of(label);
  if (series == chart_.series.size() && style == Series::Style::plain && ++colours_ >= max_series)
    series = index_of(label = "others");
  if (series == chart_.series.size()) chart_.series.push_back({std::string{label}, style});
  first_ = std::min(first_, from);
  last_ = std::max(last_, std::isinf(to) ? from : to);
  if (to > from) track.spans.push_back({series, from, to});
}

/// Each column goes to what filled most of it, unless it was idle for longer.
std::vector<TimelineChart::Span> TimelineChart::coarsened(const std::vector<Span>& spans) const {
  const double width = (last_ - first_) / timeline_columns;
  std::vector filled(timeline_columns, std::vector<double>(chart_.series.size()));
  for (const Span& span : spans) {
    for (auto column = static_cast<std::size_t>((span.from - first_) / width);
         column < timeline_columns && first_ + column * width < span.to; ++column) {
      const double left = first_ + column * width;
      filled[column][span.series] += std::min(span.to, left + width) - std::max(span.from, left);
    }
  }
  std::vector<Span> coarse;
  bool goes_on = false;
  for (std::size_t column = 0; column < timeline_columns; ++column) {
    const std::vector<double>& times = filled[column];
    const std::size_t maximum = std::ranges::max_element(times) - times.begin();
    double idle = width;
    for (const double time : times) idle -= time;
    const bool is_filled = times[maximum] > idle;
    const double left = first_ + column * width;
    if (is_filled && (!goes_on || coarse.back().series != maximum))
      coarse.push_back({maximum, left, 0});
    if (is_filled) coarse.back().to = left + width;
    goes_on = is_filled;
  }
  return coarse;
}

Chart TimelineChart::finish(int of_ranks) {
  bool is_coarse = false;
  for (Track& track : tracks_) {
    if (track.spans.size() > timeline_columns && last_ > first_) {
      track.spans = coarsened(track.spans);
      is_coarse = true;
    }
    for (const Span& span : track.spans)
      chart_.series[span.series].add(span.from, track.row, std::min(span.to, last_));
  }
  std::ranges::stable_sort(chart_.series, {}, &Series::style);
  const auto& ranks = chart_.y.ticks;
  chart_.caption = fmt::format(
      "{} of {} ranks.{}{}", ranks.size(), of_ranks,
      std::ranges::any_of(ranks, [](const Tick& rank) { return rank.name.starts_with("►"); })
          ? " A finding names those marked ►."
          : "",
      is_coarse ? " Where spans are too fine to draw, what took most of the time is shown." : "");
  return std::move(chart_);
}

}  // namespace fabscope::html
