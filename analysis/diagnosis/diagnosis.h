#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace fabscope {

struct Report;

struct Diagnosis {};

void add_diagnosis_json(nlohmann::ordered_json& document, const Report& report);
std::string describe_diagnosis(const Report& report);

}  // namespace fabscope
