// What the process holds, so that a long run shows a leak.
#pragma once

#include <array>
#include <cstdint>

#include "plugin/record/recorder.h"

namespace fabscope::plugin {

/// Counts a registration of memory that was made (1) or undone (-1). Any thread may call it.
void count_registrations(int change) noexcept;

/// Records them as the counters of device `spool::unknown`.
class ProcessGauges {
 public:
  explicit ProcessGauges(Recorder& recorder) : recorder_{recorder} {}

  /// Records those that have changed, unless the last look was less than a second ago.
  void sample();

 private:
  Recorder& recorder_;
  std::int64_t next_ns_ = 0;
  std::array<std::uint64_t, 3> last_{spool::unreadable, spool::unreadable, spool::unreadable};
};

}  // namespace fabscope::plugin
