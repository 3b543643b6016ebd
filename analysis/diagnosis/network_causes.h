// What the causes at one link share with those of the whole fabric.
#pragma once

#include "analysis/diagnosis/inference.h"

namespace fabscope::causes {

/// Pairs of ranks.
std::set<std::pair<int, int>> flows_of(const Samples& samples);
/// Like "24% of line rate".
std::string pace(double fraction, const Context& context);
/// Adds which flows were slow, how slow, and what their senders counted.
void add_flows(Finding& finding, const Samples& samples, const Inference& inference);
/// Notes that the switches' counters are among the evidence.
void add_switches(Finding& finding);
/// With what the fit's samples added to the steps.
Candidate candidate_of(Finding finding, const Fit& fit, const Context& context);

/// Those that several send to, and that get far more than the median port.
std::set<int> hot_ports(const Context& context);
/// Whether the link only had too many senders.
bool is_congestion(const Fit& fit, const Inference& inference);
/// For the slow transfers that no one link explains. `is_first` if no link has explained any.
std::optional<Candidate> fabric_cause(Inference& inference, bool is_first);

}  // namespace fabscope::causes
