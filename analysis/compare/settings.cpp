#include "analysis/compare/settings.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "analysis/render/json.h"

namespace fabscope::compare {
namespace {

using Value = nlohmann::json;

void add(Settings& settings, const std::string& name, const Value& value) {
  if (value.is_object()) {
    for (const auto& [key, member] : value.items()) {
      add(settings, name.empty() ? key : fmt::format("{}.{}", name, key), member);
    }
  } else if (value.is_array()) {
    for (const Value& element : value) add(settings, name, element);
  } else if (value.is_number_float()) {
    settings[name].insert(fmt::format("{:.15g}", value.get<double>()));
  } else if (!value.is_null()) {
    settings[name].insert(value.is_string() ? value.get<std::string>() : value.dump());
  }
}

}  // namespace

Settings settings_of(const Report& report) {
  Value document =
      Value::parse(fabscope::to_json(Report{.setup = report.setup, .workloads = report.workloads}));
  Value& setup = document["setup"];
  // These are results, or follow from others.
  for (const char* key : {"clock_error_s", "stolen_s", "connections", "gpu_memory_connections"})
    setup.erase(key);
  Settings settings;
  for (Value& nic : setup["nics"]) {
    add(settings, "host_names", nic["host"]);
    nic.erase("host");
    nic.erase("ranks");
  }
  add(settings, "", setup);
  add(settings, "sockets_per_connection", report.setup.sockets);
  Value& workloads = document["workloads"];
  for (Value& workload : workloads) {
    if (!workload.is_object()) continue;
    const std::string phase = workloads.size() > 1 ? workload.value("phase", "") : "";
    workload.erase("summary");
    workload.erase("phase");
    add(settings, phase, workload);
  }
  for (const CollectiveRow& row :
       report.run.is_traced() ? std::vector<CollectiveRow>{} : report.collectives) {
    add(settings, workloads.size() > 1 ? row.phase + ".iterations" : "iterations", row.iterations);
  }
  return settings;
}

Settings settings_of(const LoggedRun& run) {
  Settings settings{{"backend", {"nccl-tests"}}};
  for (const auto& [key, value] : run.settings) settings[key] = {value};
  if (run.ranks) add(settings, "ranks", *run.ranks * run.groups);
  if (run.hosts > 0) add(settings, "hosts", run.hosts);
  if (run.groups > 1) add(settings, "groups", run.groups);
  return settings;
}

}  // namespace fabscope::compare
