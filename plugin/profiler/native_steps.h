// Transfers on a transport that is not ours, as NCCL's proxy reports them: a step is a transfer.
// A proxy operation and its steps are all raised on one thread of the process that carries them.
#pragma once

#include "plugin/abi/profiler.h"
#include "plugin/profiler/handle.h"
#include "plugin/record/recorder.h"

namespace fabscope::plugin {

/// Each `start` returns its event's handle, which is null if it is not recorded.
void* start_native_operation(Recorder& recorder, ContextHandle context, spool::Attribution whose,
                             const abi::ProxyOperationEvent& event);
void* start_native_step(Recorder& recorder, EventHandle operation, int step);
void note_native_state(Recorder& recorder, EventHandle event, int state,
                       const abi::StateArguments* arguments);
void stop_native_event(Recorder& recorder, EventHandle event);

}  // namespace fabscope::plugin
