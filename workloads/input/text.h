#pragma once

#include <cctype>
#include <string>
#include <string_view>
#include <vector>

namespace fabscope {

inline std::string_view trim(std::string_view text) {
  const auto is_space = [](unsigned char letter) { return std::isspace(letter) != 0; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

/// A word as it is compared: trimmed, and in lower case.
inline std::string folded(std::string_view text) {
  std::string word{trim(text)};
  for (char& letter : word)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return word;
}

/// The items of a list, trimmed. Empty ones are left out.
inline std::vector<std::string> split(std::string_view list, char separator = ',') {
  std::vector<std::string> items;
  for (std::size_t start = 0, end = 0; end != list.npos; start = end + 1) {
    end = list.find(separator, start);
    const std::string_view item = trim(list.substr(start, end - start));
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

/// An error of the JSON library, without the "[json.exception...]" before it.
inline std::string_view json_reason(std::string_view what) {
  return what.substr(what.find("] ") + 2);
}

}  // namespace fabscope
