#pragma once

#include "plugin/abi/profiler.h"

namespace fabscope::plugin {

/// Our own profiler. The table of v5 is also that of v6.
abi::ProfilerV4& own_profiler_v4();
abi::ProfilerV5& own_profiler_v5();

}  // namespace fabscope::plugin
