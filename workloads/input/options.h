// The options of a job, declared once. A flag and its TOML key have the same name.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "workloads/core/units.h"
#include "workloads/input/input_error.h"

namespace fabscope {

struct OptionSpec {
  std::string key;
  std::string short_flag;
  std::vector<std::string> aliases;
  std::string placeholder;  ///< Empty for a flag that takes no value.
  std::string help;
  bool whole_job = false;  ///< It cannot differ between phases.
  std::string section = "Workload options";
};

std::span<const OptionSpec> option_specs();
/// By key or alias, with `-` and `_` taken as the same.
const OptionSpec* find_option(std::string_view name);

/// Values as the user wrote them, each with where, so that an error can point there.
class Options {
 public:
  /// `origin` is like "--size" or "job.toml, line 3: size".
  void set(const std::string& key, std::string text, std::string origin);

  /// These values, and those of `defaults` that they do not replace. Reading one marks it as used
  /// in its source too.
  [[nodiscard]] Options over(const Options& defaults) const;

  [[nodiscard]] bool has(const std::string& key) const { return values_.contains(key); }

  /// Parses the value, if there is one. An InputError from `parse` gets the origin put before it.
  template <typename Parse>
  auto get(const std::string& key, Parse&& parse) const
      -> std::optional<std::invoke_result_t<Parse, const std::string&>> {
    const auto found = values_.find(key);
    if (found == values_.end()) return std::nullopt;
    found->second->used = true;
    try {
      return parse(found->second->text);
    } catch (const InputError& error) {
      reject(key, error.what());
    }
  }

  [[nodiscard]] std::optional<std::int64_t> integer(const std::string& key, std::int64_t low,
                                                    std::int64_t high) const;
  [[nodiscard]] std::optional<double> real(const std::string& key, double low, double high) const;
  [[nodiscard]] std::optional<std::string> text(const std::string& key) const;
  [[nodiscard]] std::optional<Seconds> time(const std::string& key) const;
  [[nodiscard]] bool flag(const std::string& key) const { return integer(key, 0, 1) == 1; }
  [[nodiscard]] std::optional<std::string> choice(const std::string& key,
                                                  const std::vector<std::string>& allowed) const;

  [[noreturn]] void reject(const std::string& key, const std::string& problem) const;
  /// Throws for a value that nothing has read. `reader` is like "allreduce".
  void reject_unused(const std::string& reader) const;

  /// As `--key=value` arguments.
  [[nodiscard]] std::vector<std::string> arguments() const;

 private:
  struct Value {
    std::string text;
    std::string origin;
    bool used = false;
  };
  std::map<std::string, std::shared_ptr<Value>> values_;
};

}  // namespace fabscope
