#pragma once

#include "workloads/training/settings.h"

namespace fabscope::training {

/// The least that the fullest GPU holds: weights, gradients, Adam's state, and the activations that
/// wait for their backward pass.
Bytes gpu_memory(const Settings& settings);

}  // namespace fabscope::training
