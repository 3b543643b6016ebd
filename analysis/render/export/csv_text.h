#pragma once

#include <string>

namespace fabscope {

/// As in RFC 4180, and with an apostrophe before what a spreadsheet would take for a formula. All
/// text is quoted, and the same goes inside it for the spreadsheets that split at semicolons or
/// tabs.
inline void append_text(std::string& line, std::string_view text) {
  if (text.empty()) return;
  line += '"';
  bool may_start_cell = true;
  for (const char letter : text) {
    if (may_start_cell && std::string_view{"=+-@"}.find(letter) != std::string_view::npos)
      line += '\'';
    line.append(letter == '"' ? 2 : 1, letter);
    may_start_cell = std::string_view{";\t\r\n"}.find(letter) != std::string_view::npos ||
                     (may_start_cell && (letter == ' ' || letter == '"'));
  }
  line += '"';
}

}  // namespace fabscope
