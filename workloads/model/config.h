#pragma once

#include <filesystem>
#include <initializer_list>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

namespace fabscope {

/// The language model's part of a Hugging Face config.json. A null value counts as absent. Every
/// failure is an InputError with the file, the key and its line.
class ModelConfig {
 public:
  /// The names that model families use for one thing, the usual one first.
  using Keys = std::initializer_list<const char*>;

  /// `path` may also be the folder that holds config.json. `keys` replace the file's, and are like
  /// "head_dim=128, moe_layers=[1,3]". A key in an inner object is named like "outer.inner".
  ModelConfig(const std::filesystem::path& path, std::string_view keys);

  /// Whether it lies inside a multimodal model's.
  [[nodiscard]] bool is_wrapped() const { return section_offset_ > 0; }
  [[nodiscard]] bool is_list(const char* key) const { return has(key) && values_[key].is_array(); }
  [[nodiscard]] bool has(const char* key) const;
  [[nodiscard]] std::optional<std::int64_t> count(Keys keys, std::int64_t low = 1) const;
  [[nodiscard]] std::int64_t required_count(Keys keys) const;
  [[nodiscard]] bool flag(const char* key, bool fallback) const;
  [[nodiscard]] std::string text(const char* key) const;
  [[nodiscard]] std::vector<std::string> texts(const char* key) const;
  [[nodiscard]] std::vector<std::int64_t> indices(const char* key) const;

  /// Supplies those of `keys` that the file leaves out.
  void assume(std::string_view keys);

  /// Throws for one of the user's keys that nothing has asked for.
  void reject_unused() const;
  [[noreturn]] void reject(const char* key, const std::string& problem) const;

 private:
  template <typename T>
  T value_or(const char* key, T fallback, const char* expected) const;

  std::string path_;
  std::string source_;
  std::size_t section_offset_ = 0;
  nlohmann::json values_;
  mutable std::map<std::string, bool, std::less<>>
      given_;  ///< The user's keys, and whether each was read.
};

}  // namespace fabscope
