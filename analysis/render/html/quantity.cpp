#include "analysis/render/html/quantity.h"

namespace fabscope::html {

bool goes_with_value(std::string_view unit) {
  return unit == "s" || unit == "bit/s" || unit == "B" || unit == "%";
}

std::optional<double> rate_in(std::optional<BitRate> rate, std::string_view unit) {
  if (rate && unit == "bit/s") return rate->bits_per_s;
  if (rate && unit == "GB/s") return rate->bits_per_s / 8e9;
  return rate && unit == "%" ? std::optional{1.0} : std::nullopt;
}

}  // namespace fabscope::html
