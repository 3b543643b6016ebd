#pragma once

#include "analysis/render/format.h"
#include "analysis/render/html/chart.h"

namespace fabscope::html {

/// The values that an axis spans, and its ticks.
class Scale {
 public:
  /// Takes in `low` to `high`, and with `to_ticks` goes on to round values.
  Scale(const Axis& axis, double low, double high, bool to_ticks);
  /// Gives each of the axis's ticks an even share, with the tick in its middle.
  explicit Scale(const Axis& axis);

  /// 0 at the low end, and 1 at the high one.
  [[nodiscard]] double share(double value) const;
  [[nodiscard]] const std::vector<Tick>& ticks() const { return ticks_; }

 private:
  void choose_linear(const Axis& axis, bool to_ticks);
  void choose_log(const Axis& axis, bool to_ticks);
  void add_tick(const Axis& axis, double value);

  bool is_log_ = false;
  double low_, high_;
  std::vector<Tick> ticks_;
};

/// Whether the unit's prefix goes with the value, so that an axis cannot name it once for all.
bool goes_with_value(std::string_view unit);

/// Empty unless the unit is one of a rate, or a share of it.
std::optional<double> rate_in(std::optional<BitRate> rate, std::string_view unit);

}  // namespace fabscope::html
