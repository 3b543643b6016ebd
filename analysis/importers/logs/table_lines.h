// The lines of nccl-tests' table, behind whatever a launcher put before them.
#pragma once

#include <span>

#include "analysis/importers/logs/printed_run.h"

namespace fabscope::logs {

using Words = std::span<const std::string_view>;

std::vector<std::string_view> split_words(std::string_view line);
std::optional<Printed> parse_printed(std::string_view word);
std::optional<std::int64_t> parse_whole(std::string_view word);
/// A number, or what the table has in place of one.
bool is_cell(std::string_view word);

/// The columns, which differ between releases, collectives and flags.
struct Layout {
  bool is_known = false;  ///< Read from a header.
  bool has_redop = true;
  bool has_root = true;
  bool counts_wrong = true;
  bool is_cpu_time = false;
  double us_per_unit = 1;
  std::size_t results = 2;  ///< One alone is in place.
  std::size_t width = 4;    ///< Of each.
  std::size_t check = 3;    ///< Its place in each.
};

/// Empty unless these are the columns' names.
std::optional<Layout> parse_header(Words words);

/// The words of a row from its size on. Empty if the line starts none.
Words find_row(Words words);

/// With as many results as are all there. Empty if it is garbled.
std::optional<PrintedRow> parse_row(Words row, const Layout& layout);

}  // namespace fabscope::logs
