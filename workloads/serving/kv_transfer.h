#pragma once

#include "workloads/core/workload.h"

namespace fabscope {

/// Prefill ranks send each request's KV cache to a decode rank, a layer at a time, while they
/// compute the next layer. The first ranks prefill. In an iteration every rank of the larger pool
/// has one request, and their partners are taken from the smaller pool in turn.
WorkloadSpecs kv_transfer_workloads();

}  // namespace fabscope
