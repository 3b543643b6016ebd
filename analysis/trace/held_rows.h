#pragma once

#include <optional>

#include "analysis/trace/tables.h"
#include "plugin/record/spool_reading.h"

namespace fabscope::trace {

/// The newest rows of a table whose subjects the recorder numbers. The numbers of segments that
/// were given up have no rows.
template <typename Row>
class HeldRows {
 public:
  /// Null if it has been written, or has no row.
  Row* at(std::int64_t number) {
    if (number < first_held_) return nullptr;
    return &spool::grown_to(rows, static_cast<std::uint64_t>(number - first_held_));
  }
  /// The same, without adding any.
  [[nodiscard]] const Row* find(std::int64_t number) const {
    return number < first_held_ || number >= end() ? nullptr : &rows[number - first_held_];
  }
  /// Its row in the file, unless it is from before the last gap.
  [[nodiscard]] std::optional<std::int64_t> row_of(std::int64_t number) const {
    return number < first_ ? std::nullopt : std::optional{number + shift_};
  }

  [[nodiscard]] std::int64_t first() const { return first_; }
  [[nodiscard]] std::int64_t first_held() const { return first_held_; }
  [[nodiscard]] std::int64_t end() const { return first_held_ + std::ssize(rows); }

  /// Those below that number have been written.
  void release(std::int64_t end) {
    rows.erase(rows.begin(), rows.begin() + (end - first_held_));
    first_held_ = end;
  }
  /// With none held: it goes on at that number, after so many rows that have none.
  void resume(std::int64_t number, std::int64_t other_rows = 0) {
    shift_ += first_held_ + other_rows - number;
    first_ = first_held_ = number;
  }

  std::vector<Row> rows;

 private:
  std::int64_t first_ = 0, first_held_ = 0, shift_ = 0;
};

}  // namespace fabscope::trace
