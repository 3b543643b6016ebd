#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace fabscope {

struct Report;

struct WhatIf {};

void add_what_if_json(nlohmann::ordered_json& document, const Report& report);
std::string describe_what_if(const Report& report);

}  // namespace fabscope
