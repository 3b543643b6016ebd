// Tables of text as spreadsheets and scripts save them.
#pragma once

#include <filesystem>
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

  /// False at the end.
  bool next();
  /// Trimmed, and without empty ones at the end.
  [[nodiscard]] const std::vector<std::string>& cells() const { return cells_; }
  /// Empty past the row's end.
  [[nodiscard]] std::string_view cell(std::size_t column) const;
  /// Of the cell that has one of these names, whatever its case, spaces and punctuation.
  [[nodiscard]] std::optional<std::size_t> find(
      std::initializer_list<std::string_view> names) const;

  /// Also takes a decimal comma and grouped thousands. In a column that is `whole`, 1,234 and 1.234
  /// are both 1234; elsewhere the first is refused as ambiguous, unless semicolons part the cells.
  [[nodiscard]] double number(std::size_t column, std::string_view name, bool whole = false) const;

  /// As spreadsheets that write a decimal comma do.
  [[nodiscard]] bool has_semicolons() const { return separator_ == ';'; }

  /// Throws InputError with the file and the row's line.
  [[noreturn]] void reject(const std::string& problem) const;

 private:
  void read_row();

  std::string path_;
  std::string text_;
  char separator_;
  std::size_t position_ = 0;
  std::size_t row_start_ = 0;
  std::vector<std::string> cells_;
};

}  // namespace fabscope
