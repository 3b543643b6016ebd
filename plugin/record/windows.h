// Exact totals of a whole run, by windows of time that grow coarser with age.
#pragma once

#include <map>
#include <unordered_map>

#include "plugin/record/slowdowns.h"
#include "plugin/record/spool_reading.h"

namespace fabscope::spool {

/// What a total is of.
struct Series {
  enum Of : std::int32_t {
    collectives,
    messages,  ///< Those of one launch count as one, by the bytes sent or received if more.
    connection,
    counter,     ///< `id` is the device, and `kind` its name.
    checkpoint,  ///< Time in such a phase, or in bulk use of files.
  };

  auto operator<=>(const Series&) const = default;

  std::uint64_t id = 0;  ///< Of the communicator or the connection.
  std::int64_t size_bytes = unknown;
  Of of = collectives;
  std::int32_t member = unknown, ranks = unknown, section = unknown;
  Name group = 0, kind = 0, datatype = 0, phase = 0;
};

struct WindowTotal {
  WindowTotal& operator+=(const WindowTotal& other);

  std::int64_t count = 0, bytes = 0;  ///< Of calls as they are made, and transfers as they end.
  std::int64_t timed = 0, timed_bytes = 0, time_ns = 0;  ///< Of those that ended with a time.
  std::int64_t busy_ns = 0;  ///< The part of that in which no earlier call of any kind ran.
  std::int64_t max_ns = 0;
};

struct Window : TimeSpan {
  std::unordered_map<std::uint32_t, WindowTotal> totals;  ///< By series.
};

/// Times are Unix times, so that the ranks' windows line up.
class Windows {
 public:
  static constexpr std::int64_t finest_ns = 1'000'000'000;

  std::uint32_t number_of(const Series& series);
  [[nodiscard]] bool has(const Series& series) const { return numbers_.contains(series); }
  /// It lasts until `coarsen`.
  Window& at(std::int64_t unix_ns);

  /// Joins windows until they take about this much room in `save`. The edges of slowdowns stay.
  void coarsen(std::size_t max_bytes);
  /// Those in which many calls took longer, in which a few did, and in which it made fewer. They
  /// take turns, the costliest first, so that a month's checkpoints do not crowd out a fault.
  [[nodiscard]] std::vector<Slowdown> slowdowns() const;

  [[nodiscard]] TimeSpan span() const {
    return windows_.empty() ? TimeSpan{} : windows_.begin()->second | windows_.rbegin()->second;
  }
  [[nodiscard]] const std::vector<Series>& series() const { return series_; }
  [[nodiscard]] const std::map<std::int64_t, Window>& by_start() const { return windows_; }

  void save(std::vector<char>& bytes) const;
  void load(std::span<const char>& bytes);

 private:
  std::vector<Series> series_;
  std::map<Series, std::uint32_t> numbers_;
  std::map<std::int64_t, Window> windows_;
};

}  // namespace fabscope::spool
