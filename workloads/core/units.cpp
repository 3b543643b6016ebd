#include "workloads/core/units.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cmath>
#include <optional>

#include "workloads/input/input_error.h"
#include "workloads/input/text.h"

namespace fabscope {
namespace {

constexpr std::string_view prefixes = "kmgt";

struct Quantity {
  double value;
  std::string unit;  ///< In lower case.
};

/// Empty unless the text starts with a finite number that is not negative.
std::optional<Quantity> split_unit(std::string_view text) {
  text = trim(text);
  double value = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || !std::isfinite(value) || std::signbit(value)) return std::nullopt;
  return Quantity{value, folded({rest, text.end()})};
}

/// Takes k, m, g or t off the front, and returns its power: 1 to 4, or 0.
int take_prefix(std::string& unit) {
  const std::size_t index = unit.empty() ? std::string::npos : prefixes.find(unit.front());
  if (index == std::string::npos) return 0;
  unit.erase(0, 1);
  return static_cast<int>(index) + 1;
}

template <std::size_t N>
std::string scaled(double value, double step, const std::array<const char*, N>& units) {
  std::size_t index = 0;
  for (; value >= step && index + 1 < N; ++index) value /= step;
  return fmt::format("{:.{}g} {}", value, value < 9999 ? 4 : 15, units[index]);
}

}  // namespace

Bytes parse_size(std::string_view text) {
  if (auto size = split_unit(text)) {
    const int power = take_prefix(size->unit);
    const std::string& rest = size->unit;
    if (rest.empty() || rest == "b" || (power > 0 && (rest == "ib" || rest == "i"))) {
      const double bytes = size->value * std::pow(rest == "b" ? 1000.0 : 1024.0, power);
      if (bytes > 0x1p50)
        throw InputError{fmt::format("'{:.60}' is over the limit of 1024T.", text)};
      return {static_cast<std::uint64_t>(std::llround(bytes))};
    }
  }
  throw InputError{
      fmt::format("'{:.60}' is not a size. Write it like 4096, 64K, 32M or 1GB.", text)};
}

BitRate parse_rate(std::string_view text) {
  const bool in_bytes =
      trim(text).ends_with("B") || trim(text).ends_with("B/s") || trim(text).ends_with("Bps");
  if (auto rate = split_unit(text); rate && !in_bytes) {
    const double bits = rate->value * std::pow(1000.0, take_prefix(rate->unit));
    for (const char* unit : {"", "b", "bit", "bps", "b/s", "bit/s", "be"}) {
      if (rate->unit != unit) continue;
      // A bare "400" is a forgotten G, and would make every ratio nonsense.
      if (bits >= 1e4 && bits <= 1e15) return {bits};
      throw InputError{fmt::format(
          "'{:.60}' is no link's rate in bits per second. Write it like 400G or 100M.", text)};
    }
  }
  throw InputError{
      fmt::format("'{:.60}' is not a rate in bits per second. Write it like 400G or 100M.", text)};
}

Seconds parse_time(std::string_view text, bool bare_seconds) {
  constexpr std::array<std::pair<std::string_view, double>, 7> units{
      {{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"min", 60}, {"h", 3600}}};
  if (auto time = split_unit(text)) {
    if (time->unit.empty() && (bare_seconds || time->value == 0)) time->unit = "s";
    for (const auto& [unit, seconds] : units) {
      if (time->unit != unit) continue;
      if (time->value * seconds <= 1e7) return Seconds{time->value * seconds};
      throw InputError{fmt::format("'{:.60}' is over the limit of 10000000s.", text)};
    }
  }
  throw InputError{fmt::format(
      "'{:.60}' is not a time. Write it with its unit, like 200us, 50ms, 2s or 5min.", text)};
}

double parse_real(std::string_view text, double low, double high) {
  if (auto number = split_unit(text)) {
    if (number->unit == "%") number->unit = "/100";
    const auto divisor = split_unit(number->unit.empty() ? "1" : number->unit.substr(1));
    if (divisor && divisor->unit.empty() && (number->unit.empty() || number->unit.front() == '/')) {
      const double value = number->value / divisor->value;
      if (value >= low && value <= high) return value;
    }
  }
  throw InputError{fmt::format("'{:.60}' is not a number from {} to {}.", text, low, high)};
}

double parse_oversubscription(std::string_view text) {
  return parse_real(text.substr(0, text.size() - (text.ends_with(":1") ? 2 : 0)), 0.01, 100);
}

double parse_flops(std::string_view text) {
  if (auto rate = split_unit(text)) {
    if (rate->unit.starts_with('p')) *rate = {rate->value * 1000, "t" + rate->unit.substr(1)};
    const double flops = rate->value * std::pow(1000.0, take_prefix(rate->unit));
    const bool has_unit = rate->unit.empty() || rate->unit == "flops" || rate->unit == "flop/s";
    if (has_unit && flops >= 1e9 && flops <= 1e21) return flops;
  }
  throw InputError{fmt::format("'{:.60}' is no GPU's rate in FLOP/s. Write it like 400T.", text)};
}

std::int64_t parse_integer(std::string_view text, std::int64_t low, std::int64_t high) {
  const auto number = split_unit(text);
  if (number && number->unit.empty() && number->value == std::floor(number->value) &&
      number->value >= static_cast<double>(low) && number->value <= static_cast<double>(high)) {
    return static_cast<std::int64_t>(number->value);
  }
  throw InputError{fmt::format("'{:.60}' is not a whole number from {} to {}.", text, low, high)};
}

std::string to_text(Bytes size) {
  return scaled(static_cast<double>(size.count), 1024,
                std::array{"B", "KiB", "MiB", "GiB", "TiB", "PiB"});
}

std::string to_text(BitRate rate) {
  return scaled(rate.bits_per_s, 1000, std::array{"bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"});
}

std::string to_text(Seconds time) {
  if (time.count() == 0) return "0 s";
  return scaled(time.count() * 1e9, 1000, std::array{"ns", "us", "ms", "s"});
}

}  // namespace fabscope
