#include "workloads/job/registry.h"

#include <algorithm>
#include <array>

#include "workloads/collectives/sweep.h"
#include "workloads/fabric/fabric.h"
#include "workloads/moe/moe.h"
#include "workloads/replay/replay.h"
#include "workloads/serving/kv_transfer.h"
#include "workloads/serving/serving.h"
#include "workloads/training/training.h"

namespace fabscope {
namespace {

struct Entry {
  std::string_view name;
  std::unique_ptr<Workload> (*make)(const std::string& name, const WorkloadInput& input);
};

constexpr auto entries = std::to_array<Entry>({{"allreduce", make_sweep},
                                               {"allgather", make_sweep},
                                               {"reducescatter", make_sweep},
                                               {"alltoall", make_sweep},
                                               {"broadcast", make_sweep},
                                               {"sendrecv", make_sweep},
                                               {"kv-transfer", make_kv_transfer},
                                               {"training", make_training},
                                               {"moe", make_moe},
                                               {"serving", make_serving},
                                               {"replay", make_replay},
                                               {"throughput", make_flows},
                                               {"bisection", make_flows},
                                               {"permutation", make_flows},
                                               {"all-pairs", make_flows},
                                               {"incast", make_flows},
                                               {"burst", make_burst},
                                               {"load-search", make_load_search},
                                               {"convergence", make_convergence},
                                               {"latency", make_latency},
                                               {"tenants", make_tenants},
                                               {"failover", make_endurance},
                                               {"soak", make_endurance}});

}  // namespace

bool is_workload(std::string_view name) {
  return std::ranges::count(entries, name, &Entry::name) > 0;
}

std::string workload_names() {
  std::string names;
  for (const Entry& entry : entries) names.append(names.empty() ? "" : ", ").append(entry.name);
  return names;
}

std::unique_ptr<Workload> make_workload(const std::string& name, const WorkloadInput& input) {
  return entries.at(std::ranges::find(entries, name, &Entry::name) - entries.begin())
      .make(name, input);
}

}  // namespace fabscope
