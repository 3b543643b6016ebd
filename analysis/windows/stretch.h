#pragma once

#include <optional>
#include <string_view>

#include "plugin/os/time_span.h"
#include "workloads/core/units.h"

namespace fabscope {

/// A part of a run, as a user asks for it.
struct Stretch {
  /// A date and time; a time of the day on which the run has it; or a time since its start.
  struct Moment {
    enum Kind : std::uint8_t { date, time_of_day, since_start } kind;
    std::int64_t ns;
  };

  [[nodiscard]] bool is_all() const { return !last && !from && !until; }
  /// In Unix time, and open where it reaches an end of the run. Throws InputError if the run has
  /// nothing in it.
  [[nodiscard]] TimeSpan within(TimeSpan run) const;

  std::optional<Seconds> last{};
  std::optional<Moment> from{}, until{};
};

/// A time without a zone is local. Throws InputError.
Stretch::Moment parse_moment(std::string_view text);

/// Like "2026-03-01 14:00:05 UTC".
std::string local_time(std::int64_t unix_ns);
/// Like "2026-03-01 14:00:05 to 14:00:15 UTC".
std::string local_times(TimeSpan span);

}  // namespace fabscope
