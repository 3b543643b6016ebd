#pragma once

#include "workloads/job/job.h"

namespace fabscope {

/// What this host can still give, within the process's control group.
Bytes available_host_memory();

/// How the refusal of `require_memory` begins.
inline constexpr std::string_view memory_refusal = "the buffers need";

/// Throws InputError unless `ranks` of the job fit in `available`. `where` is like "this host".
void require_memory(const Job& job, int ranks, Bytes available, const std::string& where);

}  // namespace fabscope
