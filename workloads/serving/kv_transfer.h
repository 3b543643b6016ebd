#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// Prefill ranks send each request's KV cache to a decode rank, a layer at a time, while they
/// compute the next layer. The first ranks prefill. In an iteration every rank of the larger pool
/// has one request, and their partners are taken from the smaller pool in turn.
std::unique_ptr<Workload> make_kv_transfer(const std::string& workload, const WorkloadInput& input);

}  // namespace fabscope
