// NCCL loads one profiler, so ours passes the events on to the one that the job had.
#pragma once

#include "plugin/abi/profiler.h"

namespace fabscope::plugin {

/// A table that serves our profiler and `theirs`, which is of the same version and stays loaded.
abi::ProfilerV4& forwarding_to(const abi::ProfilerV4& theirs);
abi::ProfilerV5& forwarding_to(const abi::ProfilerV5& theirs);

}  // namespace fabscope::plugin
