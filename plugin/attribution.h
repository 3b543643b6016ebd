// Ties a transfer to its operation by identity. NCCL passes an event's handle down from the
// collective to the proxy operation and the step; our handle is the operation's id. From inside
// isend and irecv we raise an event below the step, and the profiler hands that id back.
#pragma once

#include "plugin/abi/net.h"
#include "plugin/record/spool_format.h"

namespace fabscope::plugin {

/// Marks the net plugin events that are ours. NCCL's own transports use types 1 and 2.
inline constexpr std::int64_t net_event_id = 0x4653'0001;

void set_profiler_callback(abi::ProfilerCallback callback, int net_version) noexcept;

/// Says that our profiler is the one loaded, so that there is someone to answer.
void enable_attribution() noexcept;

/// The operation of the proxy step that NCCL passed with a transfer; none if it is not known.
spool::Attribution attribute(void* step) noexcept;

}  // namespace fabscope::plugin
