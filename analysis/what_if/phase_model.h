#pragma once

#include "analysis/what_if/model.h"

namespace fabscope::what_if {

/// One collective of one group, in all of a phase's iterations.
struct Load {
  const TrafficMatrix* matrix;
  Demand demand;
  double iterations;
};

/// What is known of a phase's time apart from the links.
struct Timing {
  std::optional<Seconds> compute;  ///< Empty if the phase can have no bound.
  Seconds floor{0};                ///< A bound that no choice of paths can lower.
  bool is_serial = false;          ///< Compute and traffic take turns.
};

PhaseModel model_phase(const Scenario& scenario, const std::string& name,
                       std::span<const Load> loads, const Timing& timing);

}  // namespace fabscope::what_if
