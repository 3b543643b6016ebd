// One iteration of each workload of the sweep, and the data that proves it right.
#pragma once

#include <memory>

#include "workloads/core/measurement.h"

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

/// The point's collective, on the start of these buffers.
CollectiveCall call_at(const SweepPoint& point, Group group, Buffer input, Buffer output);

std::unique_ptr<Step> make_sweep_step(const SweepPlace& place, const SweepPoint& point);
/// For any messages, which bring their own buffers.
std::unique_ptr<Step> make_exchange_step(const SweepPlace& place, Exchange exchange);

}  // namespace fabscope
