#include "analysis/render/format.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <sstream>

namespace fabscope {

std::string wrapped(std::string_view first_indent, const std::string& sentence) {
  constexpr std::size_t line_width = 100;
  std::istringstream words{printable(sentence)};
  std::string text{first_indent};
  std::size_t line_start = 0;
  bool line_is_empty = true;
  for (std::string word; words >> word; line_is_empty = false) {
    if (!line_is_empty && text.size() - line_start + word.size() >= line_width) {
      line_start = text.size() + 1;
      text += "\n" + std::string(first_indent.size(), ' ');
    } else if (!line_is_empty) {
      text += ' ';
    }
    text += word;
  }
  return text + '\n';
}

std::string to_text(const Tables& tables) {
  const auto paragraph = [](const char* indent, const std::string& words) {
    return words.empty() ? "" : wrapped(indent, words);
  };
  std::string text;
  for (const TitledTable& each : tables) {
    text += "\n" + paragraph("", each.title) + paragraph("  ", each.preface) + each.table.render() +
            paragraph("  ", each.footnote);
  }
  return text;
}

std::string figure(std::optional<double> value) {
  if (!value) return absent;
  if (*value == 0) return "0";
  const int magnitude = static_cast<int>(std::floor(std::log10(std::abs(*value))));
  return fmt::format("{:.{}f}", *value, std::clamp(3 - magnitude, 0, 6));
}

std::string in_units(std::optional<Seconds> time, double per_second) {
  return time ? figure(time->count() * per_second) : absent;
}

std::string counted(std::int64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string some_of(const std::vector<std::string>& names, std::size_t maximum) {
  const std::size_t shown = std::min(maximum, names.size());
  return fmt::format("{}{}", fmt::join(names.data(), names.data() + shown, ", "),
                     shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "");
}

std::string percent(std::optional<double> share) {
  return share ? fmt::format("{:.1f}%", 100 * *share) : absent;
}

std::string fabric_bytes(const CollectiveRow& row) {
  return row.fabric_bytes_mean ? fmt::format("{:.0f}", *row.fabric_bytes_mean) : absent;
}

std::string method_of(const CollectiveRow& row) {
  return row.algorithm.empty() || row.protocol.empty() ? row.algorithm
                                                       : row.algorithm + "/" + row.protocol;
}

std::string quantity(std::optional<double> value, std::string_view unit) {
  if (!value || !std::isfinite(*value)) return absent;
  if (*value < 0) return "-" + quantity(-*value, unit);
  const double size = std::abs(*value);  // Not -0.
  if (unit == "s") return to_text(Seconds{size});
  if (unit == "bit/s") return to_text(BitRate{size});
  if (unit == "GB/s" && size > 0 && size < 1) return quantity(1e3 * size, "MB/s");
  if (unit == "B/h") return quantity(size, "B") + "/h";
  if (unit == "B" && size < 0x1p63)
    return to_text(Bytes{static_cast<std::uint64_t>(std::llround(size))});
  if (unit == "%") return quantity(100 * size, "") + "%";
  if (unit == "bool") return size == 1 ? "yes" : size == 0 ? "no" : "yes in " + quantity(size, "%");
  const std::string number =
      size >= 9999 && size < 1e15 ? fmt::format("{:.0f}", size) : fmt::format("{:.4g}", size);
  return unit.empty() ? number : fmt::format("{} {}", number, unit);
}

}  // namespace fabscope
