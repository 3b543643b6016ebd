// How the JSON reports write values. What is not known is null.
#pragma once

#include <nlohmann/json.hpp>

#include "analysis/result/section.h"

namespace fabscope {

using Json = nlohmann::ordered_json;

inline Json json(const std::string& text) { return text.empty() ? Json{} : Json(text); }
inline Json json(Seconds time) { return time.count(); }
inline Json json(Bytes size) { return size.count; }
inline Json json(BitRate rate) { return rate.bits_per_s; }
inline Json json(std::int64_t number) { return number; }
inline Json json(int number) { return number; }
inline Json json(double number) { return number; }

inline Json json(const TimeStatistics& time) {
  return {{"mean", json(time.mean)},
          {"p50", json(time.p50)},
          {"p95", json(time.p95)},
          {"p99", json(time.p99)},
          {"max", json(time.max)}};
}

/// These two find the `json` of any type of this namespace, if it is `static` in it or public.
template <typename T>
Json json(const std::optional<T>& value) {
  return value ? json(*value) : Json{};
}

template <typename T>
Json json(const std::vector<T>& values) {
  Json array = Json::array();
  for (const T& value : values) array.push_back(json(value));
  return array;
}

Json json(const Section& section);

/// These two read such values back.
inline std::string text_in(const Json& value) {
  return value.is_string() ? value.get<std::string>() : "";
}
inline std::optional<double> number_in(const Json& value) {
  return value.is_number() ? std::optional{value.get<double>()} : std::nullopt;
}

}  // namespace fabscope
