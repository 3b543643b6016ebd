#include "plugin/record/slowdowns.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace fabscope::spool {
namespace {

constexpr double min_lost_ns = 1e9;
constexpr double min_lost_share = 0.1;
/// So long a calm ends a slowdown.
constexpr double calm_ns = 20e9;

struct Windowed {
  /// With the empty time before it.
  [[nodiscard]] double length_ns(std::size_t i) const {
    return static_cast<double>(windows[i].end_ns -
                               (i ? windows[i - 1].end_ns : windows[i].start_ns));
  }

  /// Leaves out the noise at the edges: what loses at under half the rate of the whole.
  [[nodiscard]] Slowdown trimmed(std::size_t first, std::size_t last) const {
    const auto lost_in = [&](std::size_t from, std::size_t to) {
      return std::reduce(excess_ns.begin() + from, excess_ns.begin() + to + 1);
    };
    const double rate = lost_in(first, last) / 2 /
                        static_cast<double>(windows[last].end_ns - windows[first].start_ns);
    double sum = 0, best = 0;
    std::size_t best_first = first, best_last = last;
    for (std::size_t i = first, from = first; i <= last; ++i) {
      if (sum <= 0) std::tie(sum, from) = std::pair{0.0, i};
      sum += excess_ns[i] - rate * static_cast<double>(windows[i].length_ns());
      if (sum > best) std::tie(best, best_first, best_last) = std::tuple{sum, from, i};
    }
    const std::size_t before = best_first - (best_first > first);
    const std::size_t after = best_last + (best_last < last);
    Slowdown found{{windows[best_first].start_ns, windows[best_last].end_ns},
                   lost_in(before, after),
                   {windows[before].start_ns, windows[after].end_ns}};
    // A long wait counts in the window of its end.
    found.start_ns =
        std::min(found.start_ns, found.end_ns - static_cast<std::int64_t>(found.lost_ns));
    return found;
  }

  std::span<const TimeSpan> windows;
  std::span<const double> excess_ns;
};

}  // namespace

std::vector<double> excess_by_window(std::vector<Effort> efforts, std::size_t windows) {
  std::erase_if(efforts, [](const Effort& each) { return each.work <= 0; });
  std::ranges::sort(efforts, {}, [](const Effort& each) {
    return std::pair{each.series, each.time_ns / each.work};
  });
  std::vector<double> excess(windows);
  for (auto first = efforts.begin(), end = first; first != efforts.end(); first = end) {
    double half = 0;
    for (; end != efforts.end() && end->series == first->series; ++end) half += end->work / 2;
    auto median = first;
    while ((half -= median->work) > 0 && median + 1 != end) ++median;
    for (const Effort& each : std::span{first, end})
      excess[each.window] += each.time_ns - each.work * median->time_ns / median->work;
  }
  return excess;
}

std::vector<double> behind_by_window(std::span<const TimeSpan> windows,
                                     std::span<const double> calls) {
  std::vector<double> behind(windows.size());
  std::ranges::transform(windows, behind.begin(), &TimeSpan::length_ns);
  const double all_calls = std::reduce(calls.begin(), calls.end());
  const double all_ns = std::reduce(behind.begin(), behind.end());
  for (std::size_t i = 0; i < behind.size(); ++i)
    behind[i] = all_calls > 0 ? behind[i] - calls[i] * all_ns / all_calls : 0;
  return behind;
}

std::vector<Slowdown> find_slowdowns(std::span<const TimeSpan> windows,
                                     std::span<const double> excess_ns) {
  const Windowed all{windows, excess_ns};
  std::vector<Slowdown> found;
  for (std::size_t first = 0, last = 0; first < windows.size(); first = ++last) {
    double sum =
        excess_ns[first] - min_lost_share * static_cast<double>(windows[first].length_ns());
    if (sum <= 0) continue;
    double peak = sum;
    for (std::size_t i = first + 1; i < windows.size(); ++i) {
      sum += excess_ns[i] - min_lost_share * all.length_ns(i);
      if (sum <= std::max(peak - min_lost_share * calm_ns, 0.0)) break;
      if (sum > peak) std::tie(peak, last) = std::pair{sum, i};
    }
    if (const Slowdown own = all.trimmed(first, last); own.lost_ns >= min_lost_ns)
      found.push_back(own);
  }
  std::ranges::stable_sort(found, std::greater{}, &Slowdown::lost_ns);
  return found;
}

}  // namespace fabscope::spool
