#include "analysis/html/quantity.h"

#include <fmt/format.h>

#include <cmath>

#include "analysis/output/format.h"

namespace fabscope::html {

std::string quantity(std::optional<double> value, std::string_view unit) {
  if (!value || !std::isfinite(*value)) return absent;
  if (*value < 0) return "−" + quantity(-*value, unit);
  const double size = std::abs(*value);  // Not -0.
  if (unit == "s") return to_text(Seconds{size});
  if (unit == "bit/s") return to_text(BitRate{size});
  if (unit == "B" && size < 0x1p63)
    return to_text(Bytes{static_cast<std::uint64_t>(std::llround(size))});
  if (unit == "%") return quantity(100 * size, "") + "%";
  if (unit == "bool") return size == 1 ? "yes" : size == 0 ? "no" : "yes in " + quantity(size, "%");
  const std::string number =
      size >= 9999 && size < 1e15 ? fmt::format("{:.0f}", size) : fmt::format("{:.4g}", size);
  return unit.empty() ? number : fmt::format("{} {}", number, unit);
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
