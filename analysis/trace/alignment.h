#pragma once

#include <optional>
#include <vector>

#include "analysis/trace/tables.h"

namespace fabscope::trace {

/// A rank's clock against rank 0's. The offset is taken to drift evenly between alignments.
class Alignment {
 public:
  explicit Alignment(std::vector<ClockRow> samples) : samples_{std::move(samples)} {}

  /// Moves a time to rank 0's clock.
  std::int64_t operator()(std::int64_t local_ns) const;

  /// The bound on the error of a time that has been moved. Empty if the clock was never aligned.
  [[nodiscard]] std::optional<std::int64_t> error_ns(std::int64_t aligned_ns) const;

 private:
  std::vector<ClockRow> samples_;
};

}  // namespace fabscope::trace
