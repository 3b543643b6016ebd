#pragma once

#include "workloads/core/script.h"
#include "workloads/training/settings.h"

namespace fabscope::training {

/// One step of the rank at this position. The groups' members are positions too.
Script make_step(const Settings& settings, int position);

/// The forward passes of chunks that fill the pipeline, before a stage turns to backward ones.
int leading_passes(const Settings& settings, int stage);

}  // namespace fabscope::training
