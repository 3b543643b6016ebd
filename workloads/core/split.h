// How a sweep's ranks are split into groups that run at the same time.
#pragma once

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cstdlib>

#include "workloads/input/options.h"
#include "workloads/input/text.h"

namespace fabscope::option {

constexpr Option<std::string> split{
    "split",
    "Run in groups: rail, for one rank of each host; "
    "none; or a rule of nccl-tests, like 'MOD 8'",
    {.otherwise = "NCCL_TESTS_SPLIT, or none", .placeholder = "RULE"}};

}  // namespace fabscope::option

namespace fabscope {

class Split {
 public:
  /// From --split, or else from nccl-tests' variables. Empty for one group. Throws InputError.
  static std::optional<Split> read(const Options& options);
  /// The variable that `read` would follow, as NAME=VALUE; empty if none is set.
  static std::string variable();

  /// By rank. Those of one colour make a group.
  [[nodiscard]] std::vector<int> colours(std::span<const int> hosts) const;
  [[nodiscard]] bool is_by_rail() const { return rule_ == Rule::rail; }

 private:
  static constexpr const char* mask_variable = "NCCL_TESTS_SPLIT_MASK";

  enum class Rule { rail, bit_and, bit_or, remainder, quotient };

  Split(Rule rule, int operand) : rule_{rule}, operand_{operand} {}
  static std::optional<Split> parse(const std::string& text);
  /// As nccl-tests reads it: 0x7, 0b111 and 07 are all 7.
  static std::optional<int> parse_operand(std::string_view text);

  Rule rule_;
  int operand_;
};

inline std::optional<int> Split::parse_operand(std::string_view text) {
  text = trim(text);
  const int base = text.starts_with("0x")   ? 16
                   : text.starts_with("0b") ? 2
                   : text.starts_with('0')  ? 8
                                            : 10;
  if (base == 16 || base == 2) text.remove_prefix(2);
  std::uint32_t value = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), value, base);
  if (error != std::errc{} || rest != text.end()) return std::nullopt;
  return static_cast<int>(value & INT32_MAX);
}

inline std::string Split::variable() {
  for (const char* name : {mask_variable, "NCCL_TESTS_SPLIT"}) {
    const char* value = std::getenv(name);
    if (value && !trim(value).empty()) return fmt::format("{}={}", name, value);
  }
  return "";
}

inline std::optional<Split> Split::read(const Options& options) {
  const std::string setting = variable();
  if (options.has(option::split) || setting.empty()) {
    return options.get(option::split.name, parse).value_or(std::nullopt);
  }
  std::string rule = folded(setting.substr(setting.find('=') + 1));
  if (setting.starts_with(mask_variable))
    rule.insert(0, rule.starts_with("0x") ? "and " : "and 0x");
  Options variables;
  variables.set(option::split.name, rule, setting);
  return *variables.get(option::split.name, parse);
}

inline std::optional<Split> Split::parse(const std::string& text) {
  const std::string rule = folded(text);
  if (rule == "none") return std::nullopt;
  if (rule == "rail") return Split{Rule::rail, 0};
  constexpr std::array<std::pair<std::string_view, Rule>, 8> names{{{"and", Rule::bit_and},
                                                                    {"&", Rule::bit_and},
                                                                    {"or", Rule::bit_or},
                                                                    {"|", Rule::bit_or},
                                                                    {"mod", Rule::remainder},
                                                                    {"%", Rule::remainder},
                                                                    {"div", Rule::quotient},
                                                                    {"/", Rule::quotient}}};
  for (const auto& [name, kind] : names) {
    if (!rule.starts_with(name)) continue;
    const auto operand = parse_operand(std::string_view{rule}.substr(name.size()));
    if (operand && (*operand > 0 || kind < Rule::remainder)) return Split{kind, *operand};
  }
  throw InputError{
      fmt::format("'{:.60}' is no way to split the ranks. Write rail, none, or AND, OR, MOD or DIV "
                  "and a number, "
                  "like 'MOD 8'.",
                  text)};
}

inline std::vector<int> Split::colours(std::span<const int> hosts) const {
  std::vector<int> seen_on_host(hosts.size());
  std::vector<int> colours(hosts.size());
  for (int rank = 0; rank < std::ssize(hosts); ++rank) {
    switch (rule_) {
      case Rule::rail: colours[rank] = seen_on_host[hosts[rank]]++; break;
      case Rule::bit_and: colours[rank] = rank & operand_; break;
      case Rule::bit_or: colours[rank] = rank | operand_; break;
      case Rule::remainder: colours[rank] = rank % operand_; break;
      case Rule::quotient: colours[rank] = rank / operand_; break;
    }
  }
  return colours;
}

}  // namespace fabscope
