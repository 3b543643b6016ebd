#include "workloads/input/option.h"

#include <fmt/format.h>

#include <algorithm>

#include "workloads/input/input_error.h"
#include "workloads/input/text.h"

namespace fabscope {

std::string OptionSpec::meaning() const {
  std::string text{help};
  if (!choices.empty()) text += fmt::format(": {}", choices);
  constexpr double beyond_use = 1e4;
  if (max > min && max < beyond_use) text += fmt::format(". From {:.16g} to {:.16g}", min, max);
  if (!needs.empty()) text += fmt::format(". Needs {}", needs);
  return text;
}

std::string OptionSpec::default_text() const {
  return fmt::format("{}{}{}", fallback, fallback.empty() || otherwise.empty() ? "" : "; ",
                     otherwise);
}

std::string flags_of(const OptionSpec& spec, std::string_view separator, bool with_aliases) {
  std::string flags = spec.short_flag ? fmt::format("-{}{}", spec.short_flag, separator) : "";
  flags += fmt::format("--{}", spec.name);
  for (const std::string& alias : split(with_aliases ? spec.aliases : ""))
    flags += fmt::format("{}--{}", separator, alias);
  return flags;
}

const OptionSpec* find_named(std::span<const OptionSpec> specs, std::string_view name) {
  const auto found = std::ranges::find(specs, name, &OptionSpec::name);
  return found == specs.end() ? nullptr : &*found;
}

OptionSpecs operator+(OptionSpecs first, const OptionSpecs& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <>
bool parse_value(const OptionSpec& /*spec*/, std::string_view text) {
  return parse_integer(text, 0, 1) == 1;
}

template <>
std::int64_t parse_value(const OptionSpec& spec, std::string_view text) {
  return parse_integer(text, static_cast<std::int64_t>(spec.min),
                       static_cast<std::int64_t>(spec.max));
}

template <>
int parse_value(const OptionSpec& spec, std::string_view text) {
  return static_cast<int>(parse_value<std::int64_t>(spec, text));
}

template <>
double parse_value(const OptionSpec& spec, std::string_view text) {
  return parse_real(text, spec.min, spec.max);
}

template <>
Bytes parse_value(const OptionSpec& spec, std::string_view text) {
  const Bytes size = parse_size(text);
  const Bytes minimum{static_cast<std::uint64_t>(spec.min)};
  if (size.count >= minimum.count) return size;
  throw InputError{fmt::format("give a size of at least {}.", to_text(minimum))};
}

template <>
Seconds parse_value(const OptionSpec& spec, std::string_view text) {
  const Seconds time = parse_time(text);
  if (to_ns(time) >= to_ns(Seconds{spec.min})) return time;
  throw InputError{fmt::format("give a time of at least {}.", to_text(Seconds{spec.min}))};
}

template <>
BitRate parse_value(const OptionSpec& /*spec*/, std::string_view text) {
  return parse_rate(text);
}

template <>
Datatype parse_value(const OptionSpec& /*spec*/, std::string_view text) {
  return parse_datatype(text);
}

template <>
std::string parse_value(const OptionSpec& spec, std::string_view text) {
  if (spec.choices.empty()) return std::string{text};
  if (std::string name = folded(text); std::ranges::count(split(spec.choices), name) > 0)
    return name;
  throw InputError{fmt::format("'{}' is not one of: {}.", text, spec.choices)};
}

}  // namespace fabscope
