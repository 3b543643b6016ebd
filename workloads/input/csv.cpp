#include "workloads/input/csv.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <utility>

#include "workloads/input/text.h"
#include "workloads/input/text_file.h"

namespace fabscope {
namespace {

constexpr std::size_t max_columns = 1 << 16;

/// The first that most of the leading rows hold equally often. A comma is tried late, since it may
/// be a decimal one.
char find_separator(std::string_view text) {
  constexpr std::size_t sample_bytes = 1 << 16;
  text = text.substr(0, sample_bytes);
  char best = ' ';
  int max_rows = 0;
  for (const char separator : {'\t', ';', '|', ','}) {
    std::map<int, int> rows_by_count;
    int count = 0;
    bool quoted = false;
    for (std::size_t i = 0; i <= text.size(); ++i) {
      const char letter = i < text.size() ? text[i] : '\n';
      quoted ^= letter == '"';
      count += !quoted && letter == separator;
      if (letter != '\n' || quoted || count == 0) continue;
      if (const int rows = ++rows_by_count[std::exchange(count, 0)]; rows > max_rows) {
        std::tie(best, max_rows) = std::pair{separator, rows};
      }
    }
  }
  return best;
}

std::string letters_and_digits(std::string_view text) {
  std::string word = folded(text);
  std::erase_if(word, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return word;
}

/// A spreadsheet's errors, such as #N/A, #DIV/0! and ####, start alike.
bool is_comment(std::string_view cell) {
  if (!cell.starts_with('#')) return false;
  const bool has_lower_case =
      cell.find_first_not_of("#/!?0ABCDEFGHIJKLMNOPQRSTUVWXYZ") != cell.npos;
  const bool is_error = cell == "#N/A" || cell.ends_with('!') || cell.ends_with('?') ||
                        (cell.size() < 20 && cell.ends_with("###"));
  return has_lower_case || !is_error;
}

/// Like 1,234,567, up to any other mark.
bool groups_thousands(std::string_view text, char mark) {
  text = text.substr(0, text.find(mark == ',' ? '.' : ','));
  const std::size_t first = text.find(mark);
  if (first == 0 || first > 3 || text.front() == '0') return false;
  for (std::size_t i = first; i <= text.size(); ++i) {
    if (((i - first) % 4 == 0) != (i == text.size() || text[i] == mark)) return false;
  }
  return true;
}

}  // namespace

CsvReader::CsvReader(const std::filesystem::path& path, std::string text)
    : path_{path}, text_{std::move(text)}, separator_{find_separator(text_)} {
  if (!text_.starts_with("sep=") || text_.size() < 6) return;  // Excel's own hint.
  separator_ = text_[4];
  position_ = 5;
}

bool CsvReader::next() {
  while (position_ < text_.size()) {
    read_row();
    while (!cells_.empty() && cells_.back().empty()) cells_.pop_back();
    if (!cells_.empty() && !is_comment(cells_.front())) return true;
  }
  cells_.clear();
  return false;
}

void CsvReader::read_row() {
  row_start_ = position_;
  cells_.assign(1, "");
  bool quoted = false;
  for (; position_ < text_.size() && (quoted || text_[position_] != '\n'); ++position_) {
    const char letter = text_[position_];
    std::string& cell = cells_.back();
    if (letter == '"' && quoted && text_[position_ + 1] == '"') {
      cell += text_[++position_];
    } else if (letter == '"' && (quoted || (cell.size() < 1000 && trim(cell).empty()))) {
      quoted = !quoted;
    } else if (letter != separator_ || quoted) {
      cell += letter;
    } else if (separator_ != ' ' || !cell.empty()) {
      if (cells_.size() == max_columns) {
        reject(fmt::format("this row has over {} cells. Is it the right file?", max_columns));
      }
      cells_.emplace_back();
    }
  }
  if (quoted) reject("a quote is never closed. Close it, or remove it.");
  ++position_;
  for (std::string& cell : cells_) cell = trim(with_plain_spaces(cell));
}

std::string_view CsvReader::cell(std::size_t column) const {
  return column < cells_.size() ? std::string_view{cells_[column]} : "";
}

std::optional<std::size_t> CsvReader::find(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(cells_, letters_and_digits(name), letters_and_digits);
    if (found != cells_.end()) return found - cells_.begin();
  }
  return std::nullopt;
}

double CsvReader::number(std::size_t column, std::string_view name, bool whole) const {
  std::string text{cell(column)};
  std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\''; });
  if (text.starts_with('+')) text.erase(0, 1);
  if (const std::size_t comma = text.find(','), point = text.find('.'); comma != text.npos) {
    const bool may_group = comma < point && groups_thousands(text, ',');
    const bool must_group = whole || point != text.npos || comma != text.rfind(',');
    if (may_group && !must_group && separator_ != ';') {
      reject(
          fmt::format("{} '{}' may have a decimal comma or grouped thousands. Write it with a "
                      "point, or without a mark.",
                      name, text));
    }
    if (may_group && must_group) {
      std::erase(text, ',');
    } else {
      if (groups_thousands(text, '.')) std::erase(text, '.');
      std::ranges::replace(text, ',', '.');
    }
  } else if ((whole || point != text.rfind('.')) && groups_thousands(text, '.') &&
             (separator_ == ';' || !text.ends_with(".000") || point != text.rfind('.'))) {
    std::erase(text, '.');
  }
  double value = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || *rest != 0 || !std::isfinite(value) || value < 0 ||
      (whole && value != std::floor(value))) {
    reject(fmt::format("{} '{:.60}' is not a {}number from 0 up. Correct the row, or remove it.",
                       name, cell(column), whole ? "whole " : ""));
  }
  return value;
}

void CsvReader::reject(const std::string& problem) const {
  throw InputError{fmt::format("{}, line {}: {}", path_, line_at(text_, row_start_), problem)};
}

}  // namespace fabscope
