// The ranks' traces, as the plugin would have recorded them.
#pragma once

#include "analysis/analyze.h"
#include "emulator/simulated/packet_carrier.h"
#include "workloads/job/described_job.h"
#include "workloads/planning/planner.h"

namespace fabscope::simulated {

/// It refers to its arguments.
TraceSource traces_of(std::span<const RankPlan> plans, const DescribedJob& described,
                      const PacketCarrier& carrier, const Faults& faults);
void write_trace(trace::RankTrace trace, const std::filesystem::path& path);

}  // namespace fabscope::simulated
