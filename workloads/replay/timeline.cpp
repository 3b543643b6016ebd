#include "workloads/replay/recorded_job.h"

namespace fabscope {

void add_timeline(Script& script, std::vector<TimedAction> timeline) {
  const int compute = script.stream("compute");
  int last_to_end = -1;
  std::int64_t end_ns = timeline.empty() ? 0 : timeline.front().start_ns;
  std::int64_t start_ns = end_ns;
  for (TimedAction& next : timeline) {
    const bool overlaps = next.start_ns < end_ns;
    const Seconds gap =
        from_ns(std::max<std::int64_t>(0, next.start_ns - (overlaps ? start_ns : end_ns)));
    next.action.after = script.add({Compute{gap}, compute, -1, overlaps ? -1 : last_to_end});
    next.action.stream = script.stream("group " + std::to_string(next.action.group));
    const int added = script.add(std::move(next.action));
    start_ns = std::max(start_ns, next.start_ns);
    if (next.end_ns >= end_ns) std::tie(last_to_end, end_ns) = std::pair{added, next.end_ns};
  }
  if (last_to_end >= 0)
    script.add({Compute{}, compute, -1, last_to_end});  // The next pass waits too.
}

}  // namespace fabscope
