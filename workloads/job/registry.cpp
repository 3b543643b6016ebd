#include "workloads/job/registry.h"

#include <algorithm>

#include "workloads/input/text.h"
#include "workloads/job/job.h"

namespace fabscope {

// Each names a function that is defined beside its workloads.
#define FABSCOPE_WORKLOADS                                                                      \
  sweep_workloads, kv_transfer_workloads, training_workloads, moe_workloads, serving_workloads, \
      replay_workloads, flow_workloads, load_search_workloads, timed_collective_workloads

using Family = WorkloadSpecs();
Family FABSCOPE_WORKLOADS;

std::span<const WorkloadSpec> workload_specs() {
  static const WorkloadSpecs specs = [] {
    WorkloadSpecs all;
    for (Family* family : {FABSCOPE_WORKLOADS})
      std::ranges::move(family(), std::back_inserter(all));
    return all;
  }();
  return specs;
}

const WorkloadSpec* find_workload(std::string_view name) {
  const auto found = std::ranges::find(workload_specs(), name, &WorkloadSpec::name);
  return found == workload_specs().end() ? nullptr : &*found;
}

std::string workload_names() {
  std::string names;
  for (const WorkloadSpec& spec : workload_specs())
    names.append(names.empty() ? "" : ", ").append(spec.name);
  return names;
}

std::span<const OptionSpec> option_specs() {
  static const OptionSpecs specs = [] {
    OptionSpecs all = whole_job_options();
    for (const WorkloadSpec& workload : workload_specs()) {
      for (const OptionSpec& spec : workload.options) {
        if (!find_named(all, spec.name)) all.push_back(spec);
      }
    }
    return all;
  }();
  return specs;
}

const OptionSpec* find_option(std::string_view name) {
  const auto matches = [&](std::string_view known) {
    const auto fold = [](char letter) { return letter == '_' ? '-' : letter; };
    return std::ranges::equal(name, known, {}, fold, fold);
  };
  for (const OptionSpec& spec : option_specs()) {
    if (matches(spec.name) || std::ranges::any_of(split(spec.aliases), matches)) return &spec;
  }
  return nullptr;
}

}  // namespace fabscope
