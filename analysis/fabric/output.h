#pragma once

#include <span>

#include "analysis/jobs/results.h"
#include "analysis/render/table.h"

namespace fabscope {

/// The trials of one phase that have the same figures, each in a column.
struct TrialTables {
  std::string title;
  std::vector<Table> tables;
  std::vector<std::string> notes;
};

std::vector<TrialTables> trial_tables(std::span<const FabricResult> results);
std::string describe_fabric_results(const std::vector<FabricResult>& results);
nlohmann::ordered_json fabric_results_json(const std::vector<FabricResult>& results);

}  // namespace fabscope
