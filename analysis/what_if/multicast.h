#pragma once

#include "analysis/report.h"
#include "analysis/what_if/phase_model.h"

namespace fabscope::what_if {

/// The report's rows for a matrix's phase, collective and group.
std::vector<const CollectiveRow*> rows_of(const Report& report, const TrafficMatrix& matrix);

/// Counts an AllGather or a Broadcast as if each block were sent once, to its whole group. False if
/// the traffic does not show who is in which group.
bool replicate_collective(Replication& replication, const Scenario& scenario, const Report& report,
                          const TrafficMatrix& matrix);

/// Counts each token of an MoE workload, given by its description, as sent once to its experts'
/// ranks. Returns the share of the tokens that it went through; the counts are scaled up to all.
double replicate_dispatch(Replication& replication, const Scenario& scenario,
                          const nlohmann::json& workload);

}  // namespace fabscope::what_if
