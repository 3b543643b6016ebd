#pragma once

#include "workloads/core/script.h"
#include "workloads/model/model_options.h"
#include "workloads/training/layout.h"

namespace fabscope::training {

struct Settings {
  Model model;  ///< With its weights.
  Scale scale;
  std::int64_t context = 0;
  int virtual_stages = 1;
  bool sequence_parallel = false;
  Layout layout{};
  int zero = 0;
  int micro_batches = 1;
  std::int64_t micro_batch_size = 1;
  Datatype datatype{}, gradient_type{};
  Bytes bucket{0};
  Seconds compute{0};  ///< A mean rank's, in one step, before scaling.
};

/// One step of the rank at this position. The groups' members are positions too.
Script make_step(const Settings& settings, int position);

}  // namespace fabscope::training
