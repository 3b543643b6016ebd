// Finds when a switch port's queue stood for longer than the port's bytes take at its full rate.
#pragma once

#include "analysis/diagnosis/intervals.h"
#include "analysis/importers/switches/telemetry.h"

namespace fabscope::causes {

struct SlowDrain {
  double backlog_ns;  ///< For so long it had a queue,
  double capacity;    ///< and it carried this share of its rate meanwhile, at most.
  double chance;      ///< That a sound port has such a stretch, at most.
};

/// The likeliest such stretch within `run`, in Unix time, unless chance may have made it.
std::optional<SlowDrain> find_slow_drain(const SampledSeries& queue, const SampledSeries& bytes,
                                         double bytes_per_ns, Interval run);

}  // namespace fabscope::causes
