#pragma once

#include "emulator/world.h"
#include "plugin/record/spool_format.h"

namespace fabscope {

/// Measures this rank's clock against rank 0's. All ranks call it together.
///
/// Ranks on one kernel and time namespace share a clock, so one of them measures for all, and
/// those that share rank 0's have no error. Rank 0 read its clock somewhere within a round trip,
/// so half of the shortest round trip bounds the error, however uneven the two directions are.
spool::Clock align_clock(World& world);

}  // namespace fabscope
