// The diagnosis in words, and as JSON.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "analysis/diagnosis/diagnosis.h"

namespace fabscope {

struct Report;

std::string place_of(const Finding& finding);
/// Empty if it is not known.
std::string time_of(const Finding& finding);
std::string evidence_of(const Finding& finding);
/// Each starts with its cause, and has the run that would decide.
std::vector<std::string> alternatives_of(const Finding& finding);
/// What could not be examined, in sentences that each begin with a space.
std::string limits_of(const Diagnosis& diagnosis);
nlohmann::ordered_json findings_json(const std::vector<Finding>& findings);
std::string describe_findings(const std::vector<Finding>& findings);
void add_diagnosis_json(nlohmann::ordered_json& document, const Report& report);
/// The findings, and what could not be examined.
std::string describe_diagnosis(const Report& report);
std::string describe_gap(const Report& report);

}  // namespace fabscope
