#pragma once

#include <string>
#include <string_view>

#include "analysis/render/table.h"

namespace fabscope::html {

/// Text that stays text, between tags and inside an attribute's quotes.
inline std::string escaped(std::string_view text) {
  std::string safe;
  for (const char letter : printable(text)) {
    switch (letter) {
      case '<': safe += "&lt;"; break;
      case '>': safe += "&gt;"; break;
      case '&': safe += "&amp;"; break;
      case '"': safe += "&quot;"; break;
      default: safe += letter;
    }
  }
  return safe;
}

}  // namespace fabscope::html
