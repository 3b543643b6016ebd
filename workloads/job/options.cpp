#include "workloads/job/options.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "workloads/units.h"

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

std::span<const OptionSpec> option_specs() {
  static const std::vector<OptionSpec> specs{
      {"size", "", {}, "SIZE", "One size, such as 32M. K, M and G are binary; MB is decimal"},
      {"minbytes", "b", {}, "SIZE", "The first size of a sweep [32M]"},
      {"maxbytes", "e", {}, "SIZE", "The last size of a sweep [32M]"},
      {"stepfactor", "f", {}, "N", "Multiply the size by this at each step"},
      {"stepbytes", "i", {}, "SIZE", "Or add this at each step [1M]"},
      {"iters", "n", {"iterations"}, "N", "Measured iterations [20]"},
      {"warmup_iters", "w", {"warmup-iters", "warmup"}, "N", "Warm-up iterations per size [1]"},
      {"datatype", "d", {"dtype"}, "TYPE", "Element type, or all [float; kv-transfer: bfloat16]"},
      {"op", "o", {}, "OP", "sum, prod, max, min, avg or all [sum]"},
      {"root", "r", {}, "RANK", "The root of a broadcast [0]"},
      {"check", "c", {}, "N", "How often to check the results, outside the timing [1]"},
      {"cudagraph", "G", {}, "N", "Capture the iterations in a CUDA graph and launch it N times"},
      {"compute", "", {}, "TIME", "Compute time per iteration, such as 50ms"},
      {"split", "", {}, "rail", "Run in groups of one rank per host"},
      {"model", "", {}, "FILE", "kv-transfer: a Hugging Face config.json"},
      {"context", "", {}, "N", "kv-transfer: tokens per request [4096]"},
      {"prefill", "", {}, "N", "kv-transfer: how many ranks prefill [half of them]"},
      {"backend", "", {}, "NAME", "auto, nccl or host [auto]", true},
      {"transport",
       "",
       {},
       "NAME",
       "auto, verbs, tcp, wrap (NCCL_NET_PLUGIN's) or native [auto]",
       true},
      {"record", "", {}, "WHAT", "all, or operations without their transfers [all]", true},
      {"share-gpus", "", {}, "", "Let ranks share GPUs, each as if on a host of its own", true},
      {"require", "", {}, "LIST", "Fail without these: hardware-timestamps,gpudirect,verbs", true},
      {"ptp", "", {}, "TIME", "PTP keeps the hosts' wall clocks this close, such as 1us", true},
      {"line-rate", "", {}, "RATE", "Bits per second per rank, such as 400G [the port's]", true},
      {"timeout", "T", {}, "SECONDS", "Fail when no operation finishes for this long", true},
      {"ngpus", "g", {}, "1", "Accepted for nccl-tests' sake: a rank has one GPU", true},
      {"nthreads", "t", {}, "1", "Accepted for nccl-tests' sake: a rank has one thread", true},
  };
  return specs;
}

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
    if (!value->used) reject(key, fmt::format("this does not apply to {}. Remove it.", reader));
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
