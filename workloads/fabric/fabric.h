// The workloads that test the fabric by itself. docs/fabric-tests.md describes them.
#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// throughput, bisection, permutation, incast and all-pairs.
std::unique_ptr<Workload> make_flows(const std::string& workload, const WorkloadInput& input);
std::unique_ptr<Workload> make_burst(const std::string& workload, const WorkloadInput& input);
std::unique_ptr<Workload> make_load_search(const std::string& workload, const WorkloadInput& input);
std::unique_ptr<Workload> make_convergence(const std::string& workload, const WorkloadInput& input);
std::unique_ptr<Workload> make_latency(const std::string& workload, const WorkloadInput& input);
std::unique_ptr<Workload> make_tenants(const std::string& workload, const WorkloadInput& input);
/// failover and soak.
std::unique_ptr<Workload> make_endurance(const std::string& workload, const WorkloadInput& input);

}  // namespace fabscope
