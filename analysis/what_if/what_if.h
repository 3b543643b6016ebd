// A report's traffic on a fabric that a file describes. All of it is modelled, not measured.
#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "workloads/core/units.h"

namespace fabscope {

struct Report;
namespace what_if {
struct Model;
}

struct WhatIf {
  std::shared_ptr<const what_if::Model> model;  ///< Null without a topology.
};

/// These throw InputError.
std::optional<BitRate> topology_line_rate(const std::filesystem::path& topology, int ranks,
                                          int ranks_per_host);
void add_what_if(Report& report, const std::filesystem::path& topology);

void add_what_if_json(nlohmann::ordered_json& document, const Report& report);
std::string describe_what_if(const Report& report);

}  // namespace fabscope
