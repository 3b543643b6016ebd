#pragma once

#include "analysis/jobs/results.h"

namespace fabscope {

std::string describe_fabric_results(const std::vector<FabricResult>& results);
nlohmann::ordered_json fabric_results_json(const std::vector<FabricResult>& results);

}  // namespace fabscope
