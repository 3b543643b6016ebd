#include "workloads/input/csv.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "workloads/input/decimal.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"

namespace fabscope {
namespace {

constexpr std::size_t max_columns = 1 << 16;
constexpr std::size_t sample_bytes = 1 << 16;

/// The first that most of the leading rows hold equally often. A comma is tried late, since it may
/// be a decimal one.
char find_separator(std::string_view text) {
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

}  // namespace

CsvReader::CsvReader(const std::filesystem::path& path, std::string text)
    : path_{path}, text_{std::move(text)}, separator_{find_separator(text_)} {
  if (text_.starts_with("sep=") && text_.size() > 5) {  // Excel's own hint.
    separator_ = text_[4];
    position_ = 5;
  }
  if (!text_.ends_with('\n')) text_ += '\n';
  ::csv_init(&parser_, CSV_REPALL_NL);
  ::csv_set_delim(&parser_, separator_);
  ::csv_set_blk_size(&parser_, sample_bytes);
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
  const auto on_cell = [](void* data, std::size_t size, void* self) {
    CsvReader& reader = *static_cast<CsvReader*>(self);
    const std::string_view cell = trim({static_cast<const char*>(data), size});
    if (reader.separator_ != ' ' || !cell.empty()) reader.cells_.emplace_back(cell);
  };
  const auto on_end = [](int /*letter*/, void* self) {
    static_cast<CsvReader*>(self)->has_row_ = true;
  };
  row_start_ = position_;
  cells_.clear();
  for (has_row_ = false; !has_row_;) {
    const auto ahead = std::string_view{text_}.substr(position_, sample_bytes);
    if (ahead.empty()) reject("a quote is never closed. Close it, or remove it.");
    const std::size_t size = std::min(ahead.find('\n'), ahead.size() - 1) + 1;
    if (::csv_parse(&parser_, ahead.data(), size, on_cell, on_end, this) != size)
      throw std::bad_alloc{};
    position_ += size;
    if (cells_.size() > max_columns)
      reject(fmt::format("this row has over {} cells. Is it the right file?", max_columns));
  }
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

std::optional<char> CsvReader::decimal_mark_in(std::size_t column) const {
  const auto [known, is_new] = marks_.try_emplace(column);
  if (!is_new) return known->second;
  try {
    for (CsvReader rows{path_, text_.substr(0, text_.find('\n', sample_bytes))}; rows.next();) {
      const auto mark = decimal_mark_of(rows.cell(column));
      if (mark && read_number(rows.cell(column), *mark)) return known->second = mark;
    }
  } catch (const InputError&) {  // NOLINT(*-empty-catch): the sample may end inside quotes.
  }
  return std::nullopt;
}

long double CsvReader::real(std::size_t column, std::string_view name, bool is_count) const {
  const std::string_view text = cell(column);
  const std::size_t at = text.find_first_of(",.");
  std::optional<char> mark = at == text.npos ? '.' : decimal_mark_of(text);
  if (!mark) mark = decimal_mark_in(column);
  if (!mark) {
    const bool is_usual = text[at] == (separator_ == ';' ? ',' : '.');
    if (is_count ? is_usual && text.ends_with("000") : !is_usual) {
      reject(
          fmt::format("{} '{}' may have a decimal mark or grouped thousands. Write it without "
                      "grouping, and with a decimal {}.",
                      name, text, separator_ == ';' ? "comma" : "point"));
    }
    mark = is_count ? other_mark(text[at]) : text[at];
  }
  if (const auto value = read_number(text, *mark)) return *value;
  reject(fmt::format("{} '{:.60}' is not a number. Correct the row, or remove it.", name, text));
}

double CsvReader::number(std::size_t column, std::string_view name, bool whole) const {
  const auto value = static_cast<double>(real(column, name, whole));
  if (value >= 0 && (!whole || value == std::floor(value))) return value;
  reject(fmt::format("{} '{:.60}' is not a {}number from 0 up. Correct the row, or remove it.",
                     name, cell(column), whole ? "whole " : ""));
}

void CsvReader::reject(const std::string& problem) const {
  throw InputError{fmt::format("{}, line {}: {}", path_, line_at(text_, row_start_), problem)};
}

}  // namespace fabscope
