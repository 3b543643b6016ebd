// An option, declared once. Its flag, its TOML key, `--help` and the reference page come from this.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "workloads/core/datatype.h"
#include "workloads/core/units.h"

namespace fabscope {

/// What an option has whatever its type.
struct OptionSpec {
  [[nodiscard]] bool is_flag() const { return placeholder.empty(); }
  [[nodiscard]] bool is_path() const { return placeholder == "FILE" || placeholder == "PATH"; }
  /// The help, with the values that it takes and what it needs.
  [[nodiscard]] std::string meaning() const;
  /// Empty if there is none.
  [[nodiscard]] std::string default_text() const;

  const char* name = nullptr;
  std::string_view help{};
  std::string_view fallback{};   ///< The default, as a user would write it.
  std::string_view otherwise{};  ///< In words, a default that depends on other things.
  /// Of a number; or the fewest seconds or bytes.
  double min = 0;
  double max = 0;
  std::string_view choices{};  ///< Set apart by commas.
  std::string_view needs{};    ///< What must hold for it to apply.
  std::string_view placeholder{};
  char short_flag = 0;
  std::string_view aliases{};  ///< Set apart by commas.
};

using OptionSpecs = std::vector<OptionSpec>;

/// Like "-n,--iters,--iterations".
std::string flags_of(const OptionSpec& spec, std::string_view separator, bool with_aliases = true);
/// Null if none has that name.
const OptionSpec* find_named(std::span<const OptionSpec> specs, std::string_view name);
OptionSpecs operator+(OptionSpecs first, const OptionSpecs& second);

template <typename T, typename... Types>
concept OneOf = (std::same_as<T, Types> || ...);

/// How these types are read, unless an option has a parser of its own. Throws InputError.
template <OneOf<bool, int, std::int64_t, double, std::string, Bytes, Seconds, BitRate, Datatype> T>
T parse_value(const OptionSpec& spec, std::string_view text);

template <typename T>
struct Option : OptionSpec {
  using Parse = T (*)(std::string_view);

  constexpr Option(const char* key, std::string_view meaning, const OptionSpec& details = {},
                   Parse own_parser = nullptr)
      : OptionSpec{details}, own_parser_{own_parser} {
    name = key;
    help = meaning;
    if (!placeholder.empty() || std::same_as<T, bool>) return;
    placeholder = std::integral<T>            ? "N"
                  : std::floating_point<T>    ? "X"
                  : std::same_as<T, Bytes>    ? "SIZE"
                  : std::same_as<T, Seconds>  ? "TIME"
                  : std::same_as<T, BitRate>  ? "RATE"
                  : std::same_as<T, Datatype> ? "TYPE"
                                              : "NAME";
  }

  /// Throws InputError.
  [[nodiscard]] T parse(std::string_view text) const {
    if constexpr (requires { parse_value<T>(*this, text); }) {
      if (!own_parser_) return parse_value<T>(*this, text);
    }
    return own_parser_(text);
  }
  [[nodiscard]] T default_value() const { return parse(fallback); }

  // The same option as another workload has it.
  [[nodiscard]] constexpr Option meaning_here(std::string_view text) const {
    return with(&OptionSpec::help, text);
  }
  [[nodiscard]] constexpr Option by_default(std::string_view text) const {
    return with(&OptionSpec::fallback, text);
  }
  [[nodiscard]] constexpr Option or_else(std::string_view words) const {
    return with(&OptionSpec::otherwise, words);
  }
  [[nodiscard]] constexpr Option needing(std::string_view words) const {
    return with(&OptionSpec::needs, words);
  }
  [[nodiscard]] constexpr Option within(double low, double high) const {
    return with(&OptionSpec::min, low).with(&OptionSpec::max, high);
  }

 private:
  template <typename Field>
  [[nodiscard]] constexpr Option with(Field OptionSpec::*field, Field value) const {
    Option copy = *this;
    copy.*field = value;
    return copy;
  }

  Parse own_parser_;
};

}  // namespace fabscope
