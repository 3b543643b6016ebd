#include "workloads/model/config.h"

#include <fmt/format.h>

#include "workloads/core/units.h"
#include "workloads/input/input_error.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"

namespace fabscope {
namespace {

using nlohmann::json;

/// Above any real dimension, and low enough that three multiply without overflow.
constexpr std::int64_t max_count = 1 << 24;

json parse(const std::string& path, std::string source) {
  limit_json_nesting(source, path);
  // Python writes these for floats that JSON lacks.
  for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
    for (std::size_t at = 0; (at = source.find(word, at)) != source.npos;)
      source.replace(at, word.size(), fmt::format("{:{}}", 0, word.size()));
  }
  try {
    return json::parse(source, nullptr, true, true);
  } catch (const json::exception& error) {
    const auto* syntax = dynamic_cast<const json::parse_error*>(&error);
    const std::string_view what = error.what();
    const std::size_t detail = what.find(syntax ? ": " : "] ") + 2;
    throw InputError{fmt::format(
        "{}{}: this is not valid JSON: {:.200}. Correct it, or download the file again.", path,
        syntax ? fmt::format(", line {}", line_at(source, syntax->byte - 1)) : "",
        what.substr(detail))};
  }
}

json parse_keys(std::string_view keys) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const std::string& item : split(keys)) {
    const std::size_t equals = item.find('=');
    if (equals != item.npos) {
      pairs.emplace_back(trim(item.substr(0, equals)), trim(item.substr(equals + 1)));
    } else if (!pairs.empty() && pairs.back().second.starts_with('[')) {
      pairs.back().second += "," + item;
    } else {
      throw InputError{fmt::format(
          "--model-keys: '{:.60}' is no key and value. Write them like head_dim=128,n_group=8.",
          item)};
    }
  }
  json all = json::object();
  for (const auto& [key, text] : pairs) {
    limit_json_nesting(text, "--model-keys");
    all[key] = json::accept(text) ? json::parse(text) : json(text);
  }
  return all;
}

}  // namespace

ModelConfig::ModelConfig(const std::filesystem::path& path, std::string_view keys)
    : path_{std::filesystem::is_directory(path) ? path / "config.json" : path},
      source_{read_text_file(path_)},
      values_(parse(path_, source_)) {
  if (!values_.is_object()) {
    throw InputError{fmt::format(
        "{}, line 1: this is not a JSON object. Give a model's Hugging Face config.json.", path_)};
  }
  // A multimodal model keeps its language model apart from a vision tower with the same keys.
  for (const char* section : {"text_config", "llm_config", "language_config"}) {
    if (!has(section) || !values_[section].is_object()) continue;
    section_offset_ = source_.find(fmt::format("\"{}\"", section));
    json inner = values_[section];
    for (const char* key : {"model_type", "tie_word_embeddings"}) {
      if (has(key)) inner.emplace(key, values_[key]);
    }
    values_ = std::move(inner);
    break;
  }
  json more = json::object();
  for (const auto& [outer, value] : values_.items()) {
    if (!value.is_object()) continue;
    for (const auto& [inner, entry] : value.items())
      more[fmt::format("{}.{}", outer, inner)] = entry;
  }
  values_.update(more);
  const json given = parse_keys(keys);
  for (const auto& [key, value] : given.items()) given_[key] = false;
  values_.update(given);
}

bool ModelConfig::has(const char* key) const {
  if (const auto found = given_.find(key); found != given_.end()) found->second = true;
  return values_.contains(key) && !values_[key].is_null();
}

std::optional<std::int64_t> ModelConfig::count(Keys keys, std::int64_t low) const {
  for (const char* key : keys) {
    if (!has(key)) continue;
    const json& value = values_[key];
    try {
      return parse_integer(value.is_string() ? value.get<std::string>() : value.dump(), low,
                           max_count);
    } catch (const InputError& error) {
      reject(key, fmt::format("{:.200}", error.what()));
    }
  }
  return std::nullopt;
}

std::int64_t ModelConfig::required_count(Keys keys) const {
  if (const auto value = count(keys)) return *value;
  reject(*keys.begin(),
         "this key is missing. Give the config.json of a language model, or add the key with "
         "--model-keys.");
}

template <typename T>
T ModelConfig::value_or(const char* key, T fallback, const char* expected) const {
  try {
    return has(key) ? values_[key].get<T>() : std::move(fallback);
  } catch (const json::type_error&) {
    reject(key, fmt::format("{:.60} is not {}.", values_[key].dump(), expected));
  }
}

bool ModelConfig::flag(const char* key, bool fallback) const {
  return value_or(key, fallback, "true or false");
}

std::string ModelConfig::text(const char* key) const {
  return value_or<std::string>(key, "", "a string");
}

std::vector<std::string> ModelConfig::texts(const char* key) const {
  return value_or<std::vector<std::string>>(key, {}, "a list of strings");
}

std::vector<std::int64_t> ModelConfig::indices(const char* key) const {
  return value_or<std::vector<std::int64_t>>(key, {}, "a list of numbers");
}

void ModelConfig::assume(std::string_view keys) {
  const json defaults = parse_keys(keys);
  for (const auto& [key, value] : defaults.items()) values_.emplace(key, value);
}

void ModelConfig::reject_unused() const {
  for (const auto& [key, is_read] : given_) {
    if (!is_read) reject(key.c_str(), "this model has no use for it. Check its spelling.");
  }
}

void ModelConfig::reject(const char* key, const std::string& problem) const {
  if (given_.contains(key))
    throw InputError{fmt::format("--model-keys: {:.60}: {:.400}", key, problem)};
  const std::size_t offset = source_.find(fmt::format("\"{}\"", key), section_offset_);
  const std::string line =
      offset == std::string::npos ? "" : fmt::format(", line {}", line_at(source_, offset));
  throw InputError{fmt::format("{}{}: {}: {:.400}", path_, line, key, problem)};
}

}  // namespace fabscope
