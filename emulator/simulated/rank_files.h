#pragma once

#include "emulator/simulated/packet_carrier.h"
#include "workloads/job/described_job.h"
#include "workloads/planning/planner.h"

namespace fabscope::simulated {

/// Writes each rank's trace, with its times as its host's clock would have them.
void write_traces(std::span<const RankPlan> plans, const DescribedJob& described,
                  const PacketCarrier& carrier, const Faults& faults,
                  const std::filesystem::path& folder);

}  // namespace fabscope::simulated
