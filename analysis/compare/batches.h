// How much a run's figures vary inside it, from measuring each batch of its iterations alone.
#pragma once

#include <filesystem>

#include "analysis/compare/interval.h"
#include "analysis/report.h"

namespace fabscope::compare {

struct Batches {
  struct Row {
    std::vector<double> slowest, average;  ///< Each batch's mean time, in seconds.
  };
  std::vector<Row> rows;  ///< As the report's, or none.
  /// By phase, and for the whole job under an empty name.
  std::map<std::string, std::optional<Spread>> jct;
};

/// `report` is the folder's. Only a complete run of the emulator has batches.
Batches measure_batches(const std::filesystem::path& folder, const Report& report);

}  // namespace fabscope::compare
