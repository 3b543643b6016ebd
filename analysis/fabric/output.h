#pragma once

#include "analysis/jobs/results.h"

namespace fabscope {

/// A figure as people read it. `unit` is one of FabricResult::Figure's.
std::string with_unit(std::optional<double> value, std::string_view unit);

std::string describe_fabric_results(const std::vector<FabricResult>& results);
nlohmann::ordered_json fabric_results_json(const std::vector<FabricResult>& results);

}  // namespace fabscope
