#include "workloads/input/decimal.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <string>

namespace fabscope {
namespace {

/// Without the spaces, also the no-break ones, and without a plus before it.
std::string compact(std::string_view text) {
  std::string kept{text.substr(text.starts_with('+'))};
  std::erase_if(kept, [](char letter) {
    return std::string_view{" '\u00a0\u202f"}.find(letter) != std::string_view::npos;
  });
  return kept;
}

/// Like 1,234,567, up to the other mark.
bool groups_thousands(std::string_view text, char mark) {
  text = text.substr(0, text.find(other_mark(mark))).substr(text.starts_with('-'));
  const std::size_t first = text.find(mark);
  if (first == 0 || first > 3 || text.front() == '0') return false;
  for (std::size_t i = first; i <= text.size(); ++i) {
    if (((i - first) % 4 == 0) != (i == text.size() || text[i] == mark)) return false;
  }
  return text.find_first_of("eE") == text.npos;
}

}  // namespace

std::optional<char> decimal_mark_of(std::string_view text) {
  const std::size_t last = text.find_last_of(",.");
  if (last == text.npos) return std::nullopt;
  const char mark = text[last];
  if (text.find(mark) != last) return other_mark(mark);
  return groups_thousands(compact(text), mark) ? std::nullopt : std::optional{mark};
}

std::optional<long double> read_number(std::string_view text, char decimal_mark) {
  std::string plain = compact(text);
  if (groups_thousands(plain, other_mark(decimal_mark)))
    std::erase(plain, other_mark(decimal_mark));
  if (plain.find(other_mark(decimal_mark)) != plain.npos) return std::nullopt;
  std::ranges::replace(plain, ',', '.');
  long double value = 0;
  const auto [rest, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  if (error != std::errc{} || *rest != 0 || !(std::abs(value) < 1e30L)) return std::nullopt;
  return value;
}

bool is_rounded(std::string_view cell) {
  const std::size_t exponent = cell.find("E+");
  if (exponent == cell.npos) return false;
  const auto places = std::strtol(std::string{cell.substr(exponent + 2)}.c_str(), nullptr, 10);
  return places >= 11 && exponent < 12;
}

}  // namespace fabscope
