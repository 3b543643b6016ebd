#include "analysis/importers/logs/table_lines.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

namespace fabscope::logs {
namespace {

bool starts_with_letter(std::string_view word) {
  return std::isalpha(static_cast<unsigned char>(word.front())) != 0;
}

/// Like float, int8, bfloat16 or f8e4m3.
bool is_type(std::string_view word) {
  const auto starts = [&](const char* start) { return word.starts_with(start); };
  const std::size_t digit = word.find_first_of("123456789");
  return word == "half" || word == "double" || word == "char" || word == "int" || word == "float" ||
         (digit < 7 &&
          std::ranges::any_of(std::initializer_list{"int", "uint", "f", "bf"}, starts));
}

}  // namespace

std::vector<std::string_view> split_words(std::string_view line) {
  constexpr std::string_view spaces = " \t";
  std::vector<std::string_view> words;
  for (std::size_t start = 0; (start = line.find_first_not_of(spaces, start)) != line.npos;) {
    words.push_back(line.substr(start, line.find_first_of(spaces, start) - start));
    start += words.back().size();
  }
  return words;
}

std::optional<Printed> parse_printed(std::string_view word) {
  double value = 0;
  const auto [rest, error] = std::from_chars(word.begin(), word.end(), value);
  if (error != std::errc{} || rest != word.end() || !std::isfinite(value)) return std::nullopt;
  const std::size_t digits = std::min(word.find_first_of("eE"), word.size());
  int exponent =
      digits < word.size()
          ? static_cast<int>(std::strtol(std::string{word.substr(digits + 1)}.c_str(), nullptr, 10))
          : 0;
  if (const std::size_t point = word.find('.'); point != word.npos) {
    exponent -= static_cast<int>(digits - point - 1);
  }
  return Printed{value, std::pow(10.0, exponent) / 2};
}

std::optional<std::int64_t> parse_whole(std::string_view word) {
  std::int64_t value = 0;
  const auto [rest, error] = std::from_chars(word.begin(), word.end(), value);
  if (error != std::errc{} || rest != word.end()) return std::nullopt;
  return value;
}

bool is_cell(std::string_view word) {
  return word == "N/A" || word.ends_with("nan") || word == "inf" || parse_printed(word);
}

std::optional<Layout> parse_header(Words words) {
  const auto has = [&](std::string_view name) { return std::ranges::count(words, name) > 0; };
  const auto algbw = std::ranges::find(words, "algbw");
  if (algbw == words.end() || !has("busbw") || !has("type")) return std::nullopt;
  const Words rest{algbw + 1, words.end()};
  const auto second = std::ranges::find(rest, "algbw");
  const auto check = std::ranges::find_if(
      rest, [](auto name) { return name == "#wrong" || name == "error" || name == "res"; });
  if (check == rest.end() || check > second) return std::nullopt;
  const auto place = static_cast<std::size_t>(check - rest.begin()) + 2;
  const bool has_two = second != rest.end();
  return Layout{.is_known = true,
                .has_redop = has("redop") || has("op"),
                .has_root = has("root"),
                .counts_wrong = *check == "#wrong",
                .is_cpu_time = has("cputime"),
                .us_per_unit = has("bytes") ? 1000.0 : 1.0,  // Until 2019, in milliseconds.
                .results = has_two ? 2U : 1U,
                .width = has_two ? static_cast<std::size_t>(second - rest.begin()) + 1 : place + 1,
                .check = place};
}

Words find_row(Words words) {
  for (std::size_t i = 0; i + 2 < words.size(); ++i) {
    if (is_type(words[i + 2]) && parse_whole(words[i]) >= 0 && parse_whole(words[i + 1]) >= 0) {
      return words.subspan(i);
    }
  }
  return {};
}

std::optional<PrintedRow> parse_row(Words row, const Layout& layout) {
  PrintedRow parsed{static_cast<std::uint64_t>(parse_whole(row[0]).value()),
                    static_cast<std::uint64_t>(parse_whole(row[1]).value()), std::string{row[2]}};
  Words cells = row.subspan(3);
  if (!cells.empty() && starts_with_letter(cells[0])) {
    if (cells[0] != "none") parsed.redop = cells[0];
    cells = cells.subspan(1);
  }
  cells = {cells.begin(), std::ranges::find_if_not(cells, is_cell)};
  if (!cells.empty() && (layout.is_known ? layout.has_root : cells.size() % layout.width == 1)) {
    const auto root = parse_whole(cells[0]);
    if (!root) return std::nullopt;
    if (*root >= 0) parsed.root = static_cast<int>(*root);
    cells = cells.subspan(1);
  }
  // Further columns, such as RCCL's algorithm, may be N/A.
  while (cells.size() > layout.results * layout.width && cells.back() == "N/A")
    cells = cells.first(cells.size() - 1);
  if (cells.size() > layout.results * layout.width) return std::nullopt;
  for (std::size_t i = 0; i < layout.results && (i + 1) * layout.width <= cells.size(); ++i) {
    const Words own = cells.subspan(i * layout.width, layout.width);
    ++parsed.halves;
    if (i > 0 && std::ranges::count(own.first(3), "N/A") == 3) continue;
    const auto time = parse_printed(own[0]);
    const auto algbw = parse_printed(own[1]);
    const auto busbw = parse_printed(own[2]);
    if (!time || !algbw || !busbw || std::min({time->value, algbw->value, busbw->value}) < 0) {
      return std::nullopt;
    }
    PrintedResult result{.in_place = i + 1 == layout.results, .algbw = *algbw, .busbw = *busbw};
    if (!layout.is_cpu_time) {
      result.time_us = {time->value * layout.us_per_unit, time->rounding * layout.us_per_unit};
    }
    if (const auto check = parse_printed(own[layout.check])) result.check = check->value;
    parsed.results.push_back(result);
  }
  return parsed;
}

}  // namespace fabscope::logs
