// How a rank answers the program that launched it, with no shared folder: by a marked line of JSON
// on its standard output.
#pragma once

#include <fmt/format.h>

#include <istream>

#include "workloads/input/json_text.h"

namespace fabscope {

inline constexpr std::string_view answer_mark = "fabscope-answer ";

inline void print_answer(const char* key, const nlohmann::json& value) {
  fmt::print("{}{}\n", answer_mark, json_text(nlohmann::json::object({{key, value}})));
  std::fflush(stdout);
}

/// The values under `key`, in the order in which they came.
inline std::vector<nlohmann::json> read_answers(std::istream&& output, const char* key) {
  std::vector<nlohmann::json> values;
  for (std::string line; std::getline(output, line);) {
    const std::size_t at = line.find(answer_mark);
    if (at == line.npos) continue;
    const auto answer = nlohmann::json::parse(line.substr(at + answer_mark.size()), nullptr, false);
    if (answer.contains(key)) values.push_back(answer[key]);
  }
  return values;
}

}  // namespace fabscope
