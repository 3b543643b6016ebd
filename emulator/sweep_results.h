// What a sweep measured, from traces that may each be visible to their own host alone.
#pragma once

#include <filesystem>

#include "analysis/report.h"
#include "emulator/world.h"

namespace fabscope {

struct SweepResults {
  /// Each rank analyzes its own sealed trace. All ranks call this together.
  SweepResults(const World& world, const std::filesystem::path& out);

  struct Row {
    CollectiveRow own;
    std::vector<Seconds> averages, medians;  ///< By rank.
    std::optional<std::int64_t> wrong;       ///< On all ranks.
  };

  /// As this rank has them.
  Setup setup;
  std::string gpu_bus_id;
  std::vector<Row> rows;
};

}  // namespace fabscope
