#pragma once

#include <fmt/format.h>

#include <limits>
#include <nlohmann/json.hpp>

#include "workloads/input/input_error.h"

namespace fabscope {

/// On one line, or with `indent`. Bytes that are no UTF-8, as in a file's name, are replaced.
template <typename Json>
std::string json_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

/// As `--json` prints it.
template <typename Json>
std::string json_document(const Json& value) {
  return json_text(value, 2) + "\n";
}

/// The library's own conversion is undefined for a number that does not fit. This throws
/// InputError.
template <typename Integer>
Integer whole_number(const nlohmann::json& value) {
  const auto number = value.get<double>();
  using Limits = std::numeric_limits<Integer>;
  // A 64-bit hash may be written with a sign or without.
  const bool is_exact = sizeof(Integer) == 8 && value.is_number_integer();
  if (is_exact || (number >= static_cast<double>(Limits::min()) &&
                   number < static_cast<double>(Limits::max()))) {
    return value.get<Integer>();
  }
  throw InputError{fmt::format("{} is out of range. Is the file damaged?", value.dump())};
}

template <typename Integer>
Integer whole_number(const nlohmann::json& object, const char* key, Integer fallback) {
  return object.contains(key) ? whole_number<Integer>(object[key]) : fallback;
}

}  // namespace fabscope
