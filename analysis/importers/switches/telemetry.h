// Switch telemetry as a CSV file holds it: a row for each sample of each counter.
#pragma once

#include <filesystem>
#include <map>

#include "analysis/importers/switches/counter_names.h"
#include "workloads/input/timestamps.h"

namespace fabscope {

struct SwitchSample {
  std::int64_t unix_ns;
  long double value;  ///< At 400 Gbit/s, a count of bytes outgrows a double in two days.
};

struct SampledSeries {
  std::vector<SwitchSample> samples;  ///< In order of time, and never none.
  std::string peer;
  std::optional<CounterKind> kind;  ///< Known once the files are read.
  SwitchQuantity quantity = SwitchQuantity::other;
};

struct SwitchTelemetry {
  std::map<SwitchSeries, SampledSeries> series;
  std::vector<std::string> notes;  ///< What was assumed or left out.
};

/// A time that may have a sign, such as 2s or -5h. Throws InputError.
Seconds parse_clock_offset(std::string_view text);

/// `ahead` is how far the files' times are ahead of the hosts' clocks. Throws InputError.
SwitchTelemetry read_switch_telemetry(const std::vector<std::string>& paths,
                                      Seconds ahead = Seconds{0},
                                      DateOrder order = DateOrder::unknown);

}  // namespace fabscope
