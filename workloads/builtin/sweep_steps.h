// One iteration of each workload of the sweep, and the data that proves it right.
#pragma once

#include <memory>

#include "workloads/builtin/measurement.h"

namespace fabscope {

struct SweepPoint {
  std::optional<Collective> kind;  ///< Empty for sendrecv.
  Bytes size;
  Datatype datatype;
  Reduction reduction;
  int root;
};

struct SweepPlace {
  Rank& rank;
  Group group;
  Stream stream;
  Buffer input;  ///< At least as large as any point.
  Buffer output;
  Seconds compute;
};

std::unique_ptr<Step> make_sweep_step(const SweepPlace& place, const SweepPoint& point);

}  // namespace fabscope
