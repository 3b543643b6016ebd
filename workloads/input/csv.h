// Tables of text as spreadsheets and scripts save them.
#pragma once

#include <csv.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "workloads/input/input_error.h"

namespace fabscope {

/// Reads a row at a time. Cells may be quoted, and are set apart by commas, semicolons, tabs, bars
/// or spaces, whichever the file uses. Empty rows and those that start with # are passed over.
class CsvReader {
 public:
  /// `text` is what `read_text_file` gave for `path`.
  CsvReader(const std::filesystem::path& path, std::string text);
  CsvReader(const CsvReader&) = delete;
  CsvReader& operator=(const CsvReader&) = delete;
  ~CsvReader() { ::csv_free(&parser_); }

  /// False at the end.
  bool next();
  /// Trimmed, and without empty ones at the end.
  [[nodiscard]] const std::vector<std::string>& cells() const { return cells_; }
  /// Empty past the row's end.
  [[nodiscard]] std::string_view cell(std::size_t column) const;
  /// Of the cell that has one of these names, whatever its case, spaces and punctuation.
  [[nodiscard]] std::optional<std::size_t> find(
      std::initializer_list<std::string_view> names) const;

  /// A mark that could be a decimal one or group thousands, as in 1,234, is read as the column's
  /// other cells use theirs. Failing that it groups a count, and elsewhere is decimal if it is the
  /// usual one: a comma between semicolons, else a point. What is still ambiguous is refused.
  [[nodiscard]] long double real(std::size_t column, std::string_view name, bool is_count) const;
  /// The same, from 0 up.
  [[nodiscard]] double number(std::size_t column, std::string_view name, bool whole = false) const;

  /// Throws InputError with the file and the row's line.
  [[noreturn]] void reject(const std::string& problem) const;

 private:
  void read_row();
  [[nodiscard]] std::optional<char> decimal_mark_in(std::size_t column) const;

  std::string path_;
  std::string text_;
  char separator_;
  std::size_t position_ = 0;
  std::size_t row_start_ = 0;
  std::vector<std::string> cells_;
  csv_parser parser_{};
  bool has_row_ = false;
  mutable std::map<std::size_t, std::optional<char>> marks_;
};

}  // namespace fabscope
