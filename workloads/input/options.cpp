#include "workloads/input/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace fabscope {
namespace {

struct Need {
  std::string_view key, what;
};

/// Options that a workload reads only beside others.
constexpr std::array<Need, 17> needs{{
    {"flops", "training, moe or serving with a --model, and no --compute or --token-time"},
    {"ep", "training, moe, or serving a model with experts"},
    {"bucket-size", "training with --zero 0 to 2"},
    {"skew", "moe with --routing zipf, group-limited, aux-loss or token-drop"},
    {"aux-weight", "moe with --routing aux-loss"},
    {"capacity-factor", "moe with --routing token-drop or expert-choice"},
    {"expert-groups", "moe with --routing group-limited"},
    {"top-groups", "moe with --routing group-limited"},
    {"node-size", "moe with --dedup node"},
    {"arrivals", "serving without --request-trace"},
    {"output-tokens", "serving without --request-trace"},
    {"prefixes", "serving without --request-trace"},
    {"context", "training, kv-transfer, or serving without --request-trace"},
    {"burstiness", "serving with --arrivals bursty"},
    {"prefix-share", "serving with --prefixes"},
    {"acceptance", "serving with --speculate"},
    {"scale", "training, moe, serving, replay, or alltoall with --matrix"},
}};

/// One size replaces a range, and a range one size.
bool replaces(const std::string& key, const std::string& other) {
  const auto in_range = [](const std::string& name) {
    return name == "minbytes" || name == "maxbytes";
  };
  return key == other || (key == "size" && in_range(other)) || (in_range(key) && other == "size");
}

}  // namespace

const OptionSpec* find_option(std::string_view name) {
  const auto matches = [&](std::string_view known) {
    const auto fold = [](char letter) { return letter == '_' ? '-' : letter; };
    return std::ranges::equal(name, known, {}, fold, fold);
  };
  for (const OptionSpec& spec : option_specs()) {
    if (matches(spec.key) || std::ranges::any_of(spec.aliases, matches)) return &spec;
  }
  return nullptr;
}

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

void Options::reject_unused(const std::string& reader) const {
  for (const auto& [key, value] : values_) {
    if (value->used) continue;
    const auto* need = std::ranges::find(needs, key, &Need::key);
    if (need != needs.end())
      reject(key,
             fmt::format("this does not apply to {} as given. It needs {}.", reader, need->what));
    reject(key, fmt::format("this does not apply to {}. Remove it.", reader));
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
