// What a sweep measured, from traces that may each be visible to their own host alone.
#pragma once

#include <filesystem>

#include "analysis/hosts/screen/pair_summary.h"
#include "analysis/report.h"
#include "emulator/world.h"

namespace fabscope {

struct SweepResults {
  /// Each rank analyzes its own sealed trace. All ranks call this together.
  SweepResults(const World& world, const std::filesystem::path& out);

  /// Of the last row.
  [[nodiscard]] PairSummary pair_summary() const;

  struct Row {
    CollectiveRow own;
    /// Of each rank whose group is as large as ours. Another's time is for other work.
    std::vector<Seconds> averages, medians;
    std::optional<std::int64_t> wrong;  ///< On all ranks.
  };

  /// As this rank has them.
  Setup setup;
  std::string gpu_bus_id;
  std::int64_t gpu_device = -1;
  std::vector<Row> rows;
  std::vector<std::string> ports;  ///< Of each rank. Empty unless it used just one.
};

}  // namespace fabscope
