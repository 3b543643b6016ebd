#include "workloads/input/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace fabscope {
namespace {

/// One size replaces a range, and a range one size.
bool replaces(const std::string& key, const std::string& other) {
  const auto in_range = [](const std::string& name) {
    return name == "minbytes" || name == "maxbytes";
  };
  return key == other || (key == "size" && in_range(other)) || (in_range(key) && other == "size");
}

}  // namespace

void Options::set(const std::string& key, std::string text, std::string origin) {
  for (const auto& [other, value] : values_) {
    if (!replaces(key, other)) continue;
    throw InputError{
        fmt::format("{}: this conflicts with {}. Give one of the two.", origin, value->origin)};
  }
  values_[key] = std::make_shared<Value>(Value{std::move(text), std::move(origin)});
}

Options Options::over(const Options& defaults) const {
  Options merged = *this;
  for (const auto& entry : defaults.values_) {
    const auto hides = [&](const auto& own) { return replaces(own.first, entry.first); };
    if (std::ranges::any_of(values_, hides)) {
      entry.second->used = true;
    } else {
      merged.values_.insert(entry);
    }
  }
  return merged;
}

Options Options::only(std::span<const OptionSpec> specs) const {
  Options kept = *this;
  std::erase_if(kept.values_, [&](const auto& entry) { return !find_named(specs, entry.first); });
  return kept;
}

std::optional<std::int64_t> Options::integer(const std::string& key, std::int64_t low,
                                             std::int64_t high) const {
  return get(key, [&](const std::string& text) { return parse_integer(text, low, high); });
}

std::optional<double> Options::real(const std::string& key, double low, double high) const {
  return get(key, [&](const std::string& text) { return parse_real(text, low, high); });
}

std::optional<std::string> Options::text(const std::string& key) const {
  return get(key, [](const std::string& value) { return value; });
}

std::optional<Seconds> Options::time(const std::string& key) const {
  return get(key, [](const std::string& text) { return parse_time(text); });
}

std::optional<std::string> Options::choice(const std::string& key,
                                           const std::vector<std::string>& allowed) const {
  return get(key, [&](const std::string& text) {
    if (std::ranges::count(allowed, text) > 0) return text;
    throw InputError{fmt::format("'{}' is not one of: {}.", text, fmt::join(allowed, ", "))};
  });
}

void Options::reject(const std::string& key, const std::string& problem) const {
  const auto found = values_.find(key);
  throw InputError{
      fmt::format("{}: {}", found == values_.end() ? "--" + key : found->second->origin, problem)};
}

void Options::reject_unused(const std::string& reader, std::span<const OptionSpec> specs,
                            std::string_view advice) const {
  for (const auto& [key, value] : values_) {
    if (value->used) continue;
    if (const OptionSpec* spec = find_named(specs, key); spec && !spec->needs.empty()) {
      reject(key,
             fmt::format("this does not apply to {} as given. It needs {}.", reader, spec->needs));
    }
    reject(key, fmt::format("this does not apply to {}. Remove it{}.", reader, advice));
  }
}

std::vector<std::string> Options::arguments() const {
  std::vector<std::string> arguments;
  arguments.reserve(values_.size());
  for (const auto& [key, value] : values_) {
    arguments.push_back(fmt::format("--{}={}", key, value->text));
  }
  return arguments;
}

}  // namespace fabscope
