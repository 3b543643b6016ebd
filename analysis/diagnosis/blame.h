// The links that stand accused, and which of them the evidence does not bear out.
#pragma once

#include "analysis/diagnosis/inference.h"

namespace fabscope::causes {

/// A cause, and the links that it is at.
struct Blame {
  Cause cause;
  Fit fit;
  std::vector<Evidence> data{};  ///< Empty if it is only inferred.
  bool is_certain = false;
  Samples others{};  ///< That it slowed without their crossing it.
};

bool is_costly(const Blame& blame, const Context& context);
/// Most of its flows may cross links that no path names.
bool has_hidden_links(const Fit& fit, const Context& context);
/// It has one peer, and nothing tells its link from those between the switches.
bool is_weak(const Fit& fit, const Inference& inference);
/// Of those that are only inferred. Their transfers are left for other causes to explain.
void drop_unproven(std::vector<Blame>& blames, const Inference& inference);

}  // namespace fabscope::causes
