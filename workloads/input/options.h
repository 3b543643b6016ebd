#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "workloads/input/input_error.h"
#include "workloads/input/option.h"

namespace fabscope {

/// Values as the user wrote them, each with where, so that an error can point there.
class Options {
 public:
  /// `origin` is like "--size" or "job.toml, line 3: size".
  void set(const std::string& key, std::string text, std::string origin);

  /// These values, and those of `defaults` that they do not replace. Reading one marks it as used
  /// in its source too.
  [[nodiscard]] Options over(const Options& defaults) const;

  /// Just the values of these options.
  [[nodiscard]] Options only(std::span<const OptionSpec> specs) const;

  /// The value that was given, if any.
  template <typename T>
  [[nodiscard]] std::optional<T> given(const Option<T>& option) const {
    return get(option.name, [&](const std::string& text) { return option.parse(text); });
  }
  /// The value that was given, or else the option's `fallback`.
  template <typename T>
  T operator[](const Option<T>& option) const {
    return has(option) ? *given(option) : option.default_value();
  }
  [[nodiscard]] bool operator[](const Option<bool>& flag) const { return given(flag) == true; }

  [[nodiscard]] bool has(const OptionSpec& option) const { return has(option.name); }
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
  [[nodiscard]] std::optional<std::string> choice(const std::string& key,
                                                  const std::vector<std::string>& allowed) const;

  [[noreturn]] void reject(const std::string& key, const std::string& problem) const;
  [[noreturn]] void reject(const OptionSpec& option, const std::string& problem) const {
    reject(option.name, problem);
  }
  /// Throws for a value that nothing has read. `reader` is like "allreduce", and has those options.
  void reject_unused(const std::string& reader, std::span<const OptionSpec> specs = {},
                     std::string_view advice = {}) const;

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
