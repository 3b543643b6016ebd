// A plot as plain data. The page draws it as SVG, and Python with matplotlib.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace fabscope::html {

/// No chart has more series, or their colours could not be told apart.
inline constexpr std::size_t max_series = 8;

struct Tick {
  double value;
  std::string name;
};

struct Axis {
  std::string label;
  std::string unit{};  ///< As `quantity` takes it.
  bool is_log = false;
  std::vector<Tick> ticks{};  ///< If there are none, round values are chosen.
};

struct Series {
  enum class Style { plain, muted, thin };

  void add(double at_x, double at_y) {
    x.push_back(at_x);
    y.push_back(at_y);
  }
  void add(double at_x, double at_y, double at_z) {
    add(at_x, at_y);
    z.push_back(at_z);
  }

  std::string label;
  Style style = Style::plain;
  std::vector<double> x{}, y{}, z{};
};

struct Chart {
  enum class Kind {
    line,
    steps,
    bar,  ///< Here and in a stack, x counts the axis's ticks from 0.
    stack,
    timeline,   ///< Spans from x to z, in the row y. Here and below, y counts the ticks.
    waterfall,  ///< The same, each with its length written beside it.
    heat_map,   ///< z in the column x and the row y.
  };

  std::string name;  ///< By which Python asks for it.
  Kind kind;
  std::string title;
  Axis x, y, z{};
  std::vector<Series> series{};
  std::optional<double> line_rate{};  ///< In the unit of y.
  std::string caption{};
  std::string observation_point = "endpoint";
  std::string backend{};
  std::string source{};  ///< The run, log or suite.
};

/// The picture and its legend. The page's style sheet gives the colours.
std::string draw(const Chart& chart);

}  // namespace fabscope::html
