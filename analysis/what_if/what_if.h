// A report's traffic on a fabric that a file describes. All of it is modelled, not measured.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "workloads/planning/prediction.h"

namespace fabscope {

struct JobTimes;
struct Report;
struct Scenario;
namespace what_if {
struct Model;
}

struct WhatIf {
  std::shared_ptr<const what_if::Model> model;  ///< Null without a topology.
};

/// A phase's predicted time, with its traffic held back that much.
using Retime = std::function<std::optional<Seconds>(const JobTimes& phase, const Slowdowns&)>;

/// These throw InputError. The first returns the slowdowns of the scenario's own balancing.
Slowdowns add_what_if(Report& report, Scenario scenario, int queue_pairs, const Retime& retime);
/// For a run.
void add_what_if(Report& report, const std::filesystem::path& topology);

void add_what_if_json(nlohmann::ordered_json& document, const Report& report);
std::string describe_what_if(const Report& report);

/// For the ranks of that run. Throws InputError.
Scenario scenario_of(const Report& report, const std::filesystem::path& topology);

}  // namespace fabscope
