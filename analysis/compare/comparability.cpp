#include "analysis/compare/comparability.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/analyze.h"
#include "analysis/compare/compare.h"
#include "analysis/what_if/model.h"
#include "analysis/what_if/what_if.h"

namespace fabscope::compare {
namespace {

constexpr std::array parameters{"accelerators", "placement", "line_rate",      "oversubscription",
                                "workload",     "transport", "load_balancing", "observation_point"};

std::string placement_of(int ranks, int hosts) {
  return fmt::format("{:g} on each host", static_cast<double>(ranks) / hosts);
}

/// Of the rows that were compared.
std::string workload_of(const Comparison& comparison, RowTimes RowPair::*side) {
  std::set<std::string> names;
  std::set<std::uint64_t> sizes;
  for (const RowPair& row : comparison.rows) {
    names.insert((row.*side).subject.collective);
    sizes.insert((row.*side).subject.size);
  }
  return sizes.empty() ? ""
                       : fmt::format("{} of {} to {} B", fmt::join(names, ", "), *sizes.begin(),
                                     *sizes.rbegin());
}

}  // namespace

Settings conditions_of(const Report& report, const std::filesystem::path& folder) {
  const Setup& setup = report.setup;
  Settings all{{"accelerators", {fmt::to_string(setup.ranks)}},
               {"observation_point", {setup.is_simulated() ? "simulated" : "endpoint"}}};
  if (setup.hosts > 0) all["placement"] = {placement_of(setup.ranks, setup.hosts)};
  if (setup.line_rate) all["line_rate"] = {to_text(*setup.line_rate)};
  // NCCL's own transport and ours are the same on the wire.
  for (const Nic& nic : setup.nics) {
    if (setup.transport == "tcp" || !nic.link.empty())
      all["transport"].insert(setup.transport == "tcp" ? "TCP" : nic.link);
  }
  if (const auto uet = settings_of(report)["uet_service"]; !uet.empty())
    all["transport"] = {"UET " + *uet.begin()};
  const std::filesystem::path file = folder / FabricFacts::topology_file;
  if (!exists(file)) return all;
  const Scenario scenario = scenario_of(report, file);
  const Topology& topology = scenario.topology;
  all["oversubscription"] = {
      fmt::format("{:.3g}", topology.ranks_per_leaf / (topology.spines * topology.capacity[1]))};
  all["load_balancing"] = {path_choice_names.at(static_cast<std::size_t>(scenario.balancing))};
  return all;
}

Settings conditions_of(const LoggedRun& run) {
  Settings all{{"observation_point", {"endpoint"}}};
  if (run.ranks) all["accelerators"] = {fmt::to_string(*run.ranks * run.groups)};
  if (run.ranks && run.hosts > 0)
    all["placement"] = {placement_of(*run.ranks * run.groups, run.hosts)};
  return all;
}

void check_comparability(Comparison& comparison) {
  std::vector<std::string> differing;
  bool is_known = true;
  for (const std::string key : parameters) {
    const auto value = [&](Side& side, RowTimes RowPair::*rows) {
      return key == "workload" ? workload_of(comparison, rows)
                               : fmt::to_string(fmt::join(side.conditions[key], ", "));
    };
    const SettingPair& pair = comparison.conditions.emplace_back(
        SettingPair{key, value(comparison.a, &RowPair::a), value(comparison.b, &RowPair::b)});
    is_known &= !pair.a.empty() && !pair.b.empty();
    if (!pair.a.empty() && !pair.b.empty() && pair.a != pair.b) differing.push_back(key);
  }
  if (is_known || !differing.empty()) comparison.is_comparable = differing.empty();
  if (differing.empty()) return;
  comparison.notes.insert(comparison.notes.begin(),
                          fmt::format("NOT COMPARABLE by the IETF drafts' rule, since they differ "
                                      "in {}. To compare two fabrics, quote the two sides' "
                                      "figures with that difference, and not the slowdown.",
                                      fmt::join(differing, ", ")));
}

}  // namespace fabscope::compare
