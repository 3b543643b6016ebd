#include "analysis/render/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace fabscope {
namespace {

constexpr std::size_t gap = 2;

/// In characters of UTF-8, as fmt pads.
std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::string Table::render() const {
  std::vector<std::size_t> widths;
  for (const auto& row : rows_) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  const auto start_of = [&](std::size_t column) {
    return std::accumulate(widths.data(), widths.data() + column, (column + 1) * gap);
  };

  std::string text;
  for (const Banner& banner : banners_) {
    text.resize(start_of(banner.first), ' ');
    text += fmt::format("{:-^{}}", " " + banner.title + " ",
                        start_of(banner.last + 1) - gap - start_of(banner.first));
  }
  if (!text.empty()) text += '\n';
  for (const auto& row : rows_) {
    for (std::size_t i = 0; i < row.size(); ++i) {
      text.append(gap, ' ');
      text += i < left_ ? fmt::format("{:<{}}", printable(row[i]), widths[i])
                        : fmt::format("{:>{}}", printable(row[i]), widths[i]);
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string printable(std::string_view text) {
  std::string safe{text};
  std::ranges::replace_if(
      safe, [](unsigned char letter) { return letter < ' ' || letter == 0x7f; }, '?');
  return safe;
}

}  // namespace fabscope
