// Fractions as people write them. The parsers throw InputError.
#pragma once

#include <fmt/format.h>

#include <charconv>

#include "workloads/input/input_error.h"

namespace fabscope {

/// A number from `low` to `high`, with or without `suffix`.
inline double parse_decimal(std::string_view text, double low, double high,
                            std::string_view suffix) {
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  const std::string_view rest{end, text.end()};
  if (error == std::errc{} && (rest.empty() || rest == suffix) && value >= low && value <= high) {
    return value;
  }
  throw InputError{fmt::format("'{}' is not a number from {} to {}.", text, low, high)};
}

/// Like "2" or "2:1".
inline double parse_oversubscription(std::string_view text) {
  return parse_decimal(text, 0.01, 100, ":1");
}

}  // namespace fabscope
