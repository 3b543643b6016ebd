#pragma once

#include "plugin/abi/profiler.h"

namespace fabscope::plugin {

/// Our own profiler. The table of v5 is also that of v6.
abi::ProfilerV4& own_profiler_v4();
abi::ProfilerV5& own_profiler_v5();

/// A table that serves our profiler and `theirs`, which is of the same version and stays loaded.
abi::ProfilerV4& forwarding_to(const abi::ProfilerV4& theirs);
abi::ProfilerV5& forwarding_to(const abi::ProfilerV5& theirs);

}  // namespace fabscope::plugin
