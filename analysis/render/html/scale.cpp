#include "analysis/render/html/scale.h"

#include <algorithm>
#include <cmath>

namespace fabscope::html {
namespace {

constexpr double rounding = 1e-9;

/// The least of 1, 2 or 5 times a power of ten that reaches `minimum`; for bytes, a power of two.
double round_step(double minimum, const Axis& axis) {
  if (axis.unit == "B") return std::max(1.0, std::exp2(std::ceil(std::log2(minimum))));
  const double power = std::pow(10, std::floor(std::log10(minimum)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= minimum * (1 - rounding)) return factor * power;
  }
  return 10 * power;
}

}  // namespace

Scale::Scale(const Axis& axis, double low, double high, bool to_ticks)
    : is_log_{axis.is_log && low > 0}, low_{low}, high_{high}, ticks_{axis.ticks} {
  if (high_ - low_ <= rounding * std::abs(high_)) {
    low_ = is_log_ ? low_ / 2 : std::min(low_, 0.0);
    high_ = high_ > 0 ? 2 * high_ : 1;
  }
  if (!ticks_.empty()) return;
  if (is_log_) {
    choose_log(axis, to_ticks);
  } else {
    choose_linear(axis, to_ticks);
  }
}

Scale::Scale(const Axis& axis)
    : low_{-0.5}, high_{static_cast<double>(axis.ticks.size()) - 0.5}, ticks_{axis.ticks} {}

double Scale::share(double value) const {
  if (!is_log_) return (value - low_) / (high_ - low_);
  return std::log(value / low_) / std::log(high_ / low_);
}

void Scale::choose_linear(const Axis& axis, bool to_ticks) {
  const double step = round_step((high_ - low_) / (to_ticks ? 6 : 9), axis);
  if (to_ticks) {
    low_ = std::floor(low_ / step + rounding) * step;
    high_ = std::ceil(high_ / step - rounding) * step;
  }
  const double first = std::ceil(low_ / step - rounding);
  for (int i = 0; i <= 10 && first + i <= high_ / step + rounding; ++i)
    add_tick(axis, (first + i) * step);
}

void Scale::choose_log(const Axis& axis, bool to_ticks) {
  const double base = axis.unit == "B" ? 2 : 10;
  const auto first = static_cast<int>(std::floor(std::log(low_) / std::log(base) + rounding));
  const auto last = static_cast<int>(std::ceil(std::log(high_) / std::log(base) - rounding));
  std::vector<double> values;
  for (int power = first; power <= last; ++power) {
    values.push_back(std::pow(base, power));
    if (base == 2 || last - first > 3 || power == last) continue;
    values.insert(values.end(), {2 * std::pow(base, power), 5 * std::pow(base, power)});
  }
  const auto above = std::ranges::upper_bound(values, low_ * (1 + rounding));
  const auto end = std::ranges::lower_bound(values, high_ * (1 - rounding));
  const auto inside = end - std::ranges::lower_bound(values, low_ * (1 - rounding));
  if (to_ticks || inside < 2) {
    if (above != values.begin()) low_ = *std::prev(above);
    if (end != values.end()) high_ = *end;
  }
  for (const double value : values) {
    if (value >= low_ * (1 - rounding) && value <= high_ * (1 + rounding)) add_tick(axis, value);
  }
}

void Scale::add_tick(const Axis& axis, double value) {
  ticks_.push_back({value, quantity(value, goes_with_value(axis.unit) ? axis.unit : "")});
}

bool goes_with_value(std::string_view unit) {
  return unit == "s" || unit == "bit/s" || unit == "B" || unit == "%";
}

std::optional<double> rate_in(std::optional<BitRate> rate, std::string_view unit) {
  if (rate && unit == "bit/s") return rate->bits_per_s;
  if (rate && unit == "GB/s") return rate->bits_per_s / 8e9;
  return rate && unit == "%" ? std::optional{1.0} : std::nullopt;
}

}  // namespace fabscope::html
