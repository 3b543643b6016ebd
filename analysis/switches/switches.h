#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace fabscope {

struct Report;

struct Switches {};

void add_switch_json(nlohmann::ordered_json& document, const Report& report);
std::string describe_switches(const Report& report);

}  // namespace fabscope
