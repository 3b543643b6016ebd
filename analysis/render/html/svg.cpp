#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "analysis/render/html/chart.h"
#include "analysis/render/html/markup.h"
#include "analysis/render/html/scale.h"

namespace fabscope::html {
namespace {

using Kind = Chart::Kind;

constexpr double picture_width = 900;
constexpr double letter_width = 7.2;
constexpr int shades = 24;

struct Range {
  void take(double value) {
    low = std::min(low, value);
    high = std::max(high, value);
  }

  double low = HUGE_VAL, high = -HUGE_VAL;
};

bool has_rows(const Chart& chart) { return chart.kind >= Kind::timeline; }
bool has_bars(const Chart& chart) { return chart.kind == Kind::bar || chart.kind == Kind::stack; }

Scale x_scale(const Chart& chart) {
  if (has_bars(chart) || chart.kind == Kind::heat_map) return Scale{chart.x};
  Range range;
  for (const Series& series : chart.series) {
    for (const double x : series.x) range.take(x);
    for (const double end : series.z) range.take(end);
  }
  return {chart.x, range.low, range.high, false};
}

Scale y_scale(const Chart& chart) {
  if (has_rows(chart)) return Scale{chart.y};
  Range range;
  std::map<double, double> stacks;
  for (const Series& series : chart.series) {
    for (std::size_t i = 0; i < series.y.size(); ++i)
      range.take(chart.kind == Kind::stack ? stacks[series.x[i]] += series.y[i] : series.y[i]);
  }
  if (chart.line_rate) range.take(*chart.line_rate * 1.05);
  if (!chart.y.is_log) range.take(0);
  return {chart.y, range.low, range.high, true};
}

double widest(const std::vector<Tick>& ticks) {
  std::size_t letters = 0;
  for (const Tick& tick : ticks) letters = std::max(letters, tick.name.size());
  return letter_width * static_cast<double>(std::min<std::size_t>(letters, 32));
}

std::string title_of(const Axis& axis) {
  const bool names_unit = !axis.unit.empty() && !goes_with_value(axis.unit);
  return names_unit ? fmt::format("{} ({})", axis.label, axis.unit) : axis.label;
}

/// From pale to dark blue; or for a share, from dark red to pale green.
std::string shade_colour(int shade, bool is_share) {
  const double depth = static_cast<double>(shade) / (shades - 1);
  if (is_share)
    return fmt::format("hsl({:.0f},65%,{:.0f}%)", 130 * std::pow(depth, 4), 25 + 55 * depth);
  return fmt::format("hsl({:.0f},{:.0f}%,{:.0f}%)", 200 + 22 * depth, 70 + 10 * depth,
                     90 - 68 * depth);
}

class Picture {
 public:
  explicit Picture(const Chart& chart) : chart_{chart}, x_{x_scale(chart)}, y_{y_scale(chart)} {
    const auto rows = static_cast<double>(chart.y.ticks.size());
    left_ = widest(y_.ticks()) + (chart.y.label.empty() ? 14 : 38);
    width_ = picture_width - left_ - (chart.kind == Kind::waterfall ? 100 : 36);
    if (has_rows(chart)) height_ = rows * (rows > 12 ? 20 : 26);
    if (chart.kind == Kind::heat_map) {
      width_ = height_ = std::clamp(rows * 32, 220.0, 512.0);
      left_ = (picture_width - width_) / 2 - 30;
    }
  }

  std::string draw() {
    svg_ = fmt::format(R"(<svg viewBox="0 0 {} {:.0f}" role="img" aria-label="{}">)", picture_width,
                       top + height_ + (chart_.x.label.empty() ? 28 : 48), escaped(chart_.title));
    draw_x_axis();
    draw_y_axis();
    std::string legend;
    std::size_t colours = 0;
    for (std::size_t index = 0; const Series& series : chart_.series) {
      const std::string colour = series.style == Series::Style::muted ? "muted"
                                 : series.style == Series::Style::thin
                                     ? "dark"
                                     : fmt::format("c{}", colours++ % max_series);
      svg_ += fmt::format(R"(<g class="{}">)", colour);
      draw(series, index++);
      svg_ += "</g>";
      if (series.label.empty()) continue;
      legend += fmt::format(R"(<li><i class="{}"></i>{}</li>)", colour, escaped(series.label));
    }
    if (chart_.line_rate) {
      const double y = y_of(*chart_.line_rate);
      rule("limit", left_, y, left_ + width_, y);
      legend += fmt::format(R"(<li><i class="limit"></i>line rate, {}</li>)",
                            escaped(quantity(chart_.line_rate, chart_.y.unit)));
    }
    return svg_ + "</svg>" + (legend.empty() ? "" : R"(<ul class="legend">)" + legend + "</ul>");
  }

 private:
  static constexpr double top = 10;

  [[nodiscard]] double x_of(double value) const { return left_ + width_ * x_.share(value); }
  [[nodiscard]] double y_of(double value) const {
    return top + height_ * (has_rows(chart_) ? y_.share(value) : 1 - y_.share(value));
  }

  void label(const char* anchor, double x, double y, const std::string& text) {
    svg_ += fmt::format(R"(<text class="{}" x="{:.1f}" y="{:.1f}">{}</text>)", anchor, x, y,
                        escaped(text));
  }
  void rule(const char* style, double x1, double y1, double x2, double y2) {
    svg_ += fmt::format(R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", style, x1, y1, x2,
                        y2);
  }
  static std::string box(double x, double y, double width, double height) {
    return fmt::format("M{0:.1f} {1:.1f}h{2:.1f}v{3:.1f}H{0:.1f}z", x, y, width, height);
  }

  /// Every how manyth tick there is room to name, as a power of two.
  static std::size_t stride(std::size_t ticks, double room, double each) {
    std::size_t step = 1;
    while (step < ticks && room / static_cast<double>(ticks) * step < each) step *= 2;
    return step;
  }

  void draw_x_axis() {
    const std::vector<Tick>& ticks = x_.ticks();
    const double room = widest(ticks) + 10;
    const double bottom = top + height_;
    double last = -HUGE_VAL;
    for (std::size_t i = 0; i < ticks.size(); i += stride(ticks.size(), width_, room)) {
      const double x = x_of(ticks[i].value);
      if (x - last < 0.8 * room) continue;
      last = x;
      if (!has_bars(chart_) && chart_.kind != Kind::heat_map) rule("grid", x, top, x, bottom);
      label("middle", x, bottom + 17, ticks[i].name);
    }
    rule("axis", left_, bottom, left_ + width_, bottom);
    label("middle title", left_ + width_ / 2, bottom + 40, title_of(chart_.x));
  }

  void draw_y_axis() {
    const std::vector<Tick>& ticks = y_.ticks();
    for (std::size_t i = 0; i < ticks.size(); i += stride(ticks.size(), height_, 18)) {
      const double y = y_of(ticks[i].value);
      if (!has_rows(chart_)) rule("grid", left_, y, left_ + width_, y);
      label("end", left_ - 8, y + 4, ticks[i].name);
    }
    svg_ += R"svg(<g transform="rotate(-90)">)svg";
    label("middle title", -top - height_ / 2, left_ - widest(ticks) - 22, title_of(chart_.y));
    svg_ += "</g>";
  }

  void draw(const Series& series, std::size_t index) {
    if (chart_.kind == Kind::heat_map) {
      draw_cells(series);
    } else if (has_rows(chart_)) {
      draw_spans(series);
    } else if (has_bars(chart_)) {
      draw_bars(series, index);
    } else {
      draw_line(series);
    }
  }

  /// Of the points that share a column of the picture, the lowest and the highest are drawn.
  void draw_line(const Series& series) {
    std::string path;
    for (std::size_t i = 0; i < series.x.size();) {
      const double x = x_of(series.x[i]);
      Range column;
      do {
        column.take(y_of(series.y[i++]));
      } while (i < series.x.size() && std::abs(x_of(series.x[i]) - x) < 1);
      if (chart_.kind == Kind::steps && !path.empty()) path += fmt::format("H{:.1f}", x);
      path += fmt::format("{}{:.1f} {:.1f}", path.empty() ? 'M' : 'L', x, column.high);
      if (column.low < column.high) path += fmt::format("V{:.1f}", column.low);
    }
    svg_ += fmt::format(R"(<path class="line" d="{}"/>)", path);
    if (chart_.kind == Kind::steps || series.x.size() > 40) return;
    for (std::size_t i = 0; i < series.x.size(); ++i) {
      svg_ += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>{}</title></circle>)",
                          x_of(series.x[i]), y_of(series.y[i]),
                          escaped(quantity(series.y[i], chart_.y.unit)));
    }
  }

  void draw_bars(const Series& series, std::size_t index) {
    const bool stacks = chart_.kind == Kind::stack;
    const double abreast = stacks ? 1 : static_cast<double>(chart_.series.size());
    const double width = std::min(0.75 * (x_of(1) - x_of(0)) / abreast, 64.0);
    for (std::size_t i = 0; i < series.x.size(); ++i) {
      const double foot = stacks ? stacked_[series.x[i]] : 0;
      const double head = stacked_[series.x[i]] = foot + series.y[i];
      const double x = x_of(series.x[i]) + width * ((stacks ? 0.0 : index) - abreast / 2);
      svg_ += fmt::format(R"(<path d="{}"><title>{}</title></path>)",
                          box(x, y_of(head), width, y_of(foot) - y_of(head)),
                          escaped(quantity(series.y[i], chart_.y.unit)));
    }
  }

  void draw_spans(const Series& series) {
    const double row = y_of(1) - y_of(0);
    const bool is_thin = series.style == Series::Style::thin;
    std::string path;
    for (std::size_t i = 0; i < series.x.size(); ++i) {
      const double from = x_of(std::min(series.x[i], series.z[i]));
      const double to = x_of(std::max(series.x[i], series.z[i]));
      const double y = y_of(series.y[i]);
      // A gap shows where one iteration ends and the next starts.
      const double width = to - from > 4 ? to - from - 1 : std::max(to - from, 0.8);
      path += box(from, y + row * (is_thin ? 0.14 : -0.38), width, row * (is_thin ? 0.24 : 0.76));
      if (chart_.kind != Kind::waterfall) continue;
      const double length = series.z[i] - series.x[i];
      label("value", to + 6, y + 4, (length > 0 ? "+" : "") + quantity(length, chart_.x.unit));
    }
    svg_ += fmt::format(R"(<path d="{}"/>)", path);
  }

  void draw_cells(const Series& series) {
    const bool is_share = chart_.z.unit == "%";
    const double maximum = is_share ? 1 : std::max(*std::ranges::max_element(series.z), 1e-300);
    const double side = x_of(1) - x_of(0);
    const double gap = side > 12 ? 1 : 0;
    svg_ += fmt::format(R"(<path class="blank" d="{}"/>)", box(left_, top, width_, height_));
    std::array<std::string, shades> paths;
    for (std::size_t i = 0; i < series.x.size(); ++i) {
      paths[std::lround(std::max(series.z[i], 0.0) / maximum * (shades - 1))] +=
          box(x_of(series.x[i] - 0.5), y_of(series.y[i] - 0.5), side - gap, side - gap);
    }
    const double key_x = left_ + width_ + 28;
    const double step = height_ / shades;
    for (int shade = 0; shade < shades; ++shade) {
      svg_ +=
          fmt::format(R"(<path class="cells" fill="{}" d="{}{}"/>)", shade_colour(shade, is_share),
                      paths[shade], box(key_x, top + height_ - (shade + 1) * step, 14, step + 0.2));
    }
    for (const double share : {0.0, 0.5, 1.0}) {
      label("start", key_x + 20, top + (height_ - 8) * (1 - share) + 8,
            quantity(share * maximum, chart_.z.unit));
    }
  }

  const Chart& chart_;
  Scale x_, y_;
  double left_, width_, height_ = 230;
  std::map<double, double> stacked_;
  std::string svg_;
};

}  // namespace

std::string draw(const Chart& chart) { return Picture{chart}.draw(); }

}  // namespace fabscope::html
