// The events that a program's calls raise, up to a task: a collective, a send or a receive.
#pragma once

#include "plugin/abi/profiler.h"
#include "plugin/process.h"
#include "plugin/record/journal.h"

namespace fabscope::plugin {

/// Returns its context.
void* open_communicator(Recording& active, std::uint64_t id, const char* name, int hosts, int ranks,
                        int rank);
/// Returns whether it was the last.
bool close_communicator(void* context);

/// Each returns the event's handle, which is never null: NCCL 2.27 raises no task in a group that
/// has none, and then crashes when a transfer asks for its step.
void* start_group();
void* start_group_call();
void* start_call(Recording& active, void* context, const abi::CollectiveCallEvent& event);
void* start_call(Recording& active, void* context, const abi::PointToPointCallEvent& event);
void* start_task(Recording& active, void* context, void* parent, const abi::CollectiveEvent& task);
void* start_task(Recording& active, void* context, void* parent,
                 const abi::PointToPointEvent& task);

void start_kernel_channel(Journal& journal, std::int64_t operation, std::uint64_t gpu_ns);
void stop_kernel_channel(Journal& journal, std::int64_t operation, std::uint64_t gpu_ns);

}  // namespace fabscope::plugin
