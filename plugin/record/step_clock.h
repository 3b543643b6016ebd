#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <numeric>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace fabscope::spool {

struct Step {
  std::int64_t time_ns = -1;  ///< The median of the latest; -1 if there is no period.
  std::int64_t is_marked = 0;
};

/// Finds a job's step time: the period of its phases, or else of its collectives.
class StepClock {
 public:
  void add_phase(std::string_view name, std::int64_t time_ns, bool is_outermost = true) {
    const bool is_step = name.find("step") != name.npos || name.find("iter") != name.npos;
    if (is_step || is_outermost)
      add(phases_, std::hash<std::string_view>{}(name), is_step ? 1e6 : 1, time_ns);
  }
  void add_call(std::uint64_t signature, std::int64_t bytes, std::int64_t time_ns) {
    last_call_ns_ = time_ns;
    add(calls_, signature, static_cast<double>(std::max<std::int64_t>(bytes, 1)), time_ns);
  }

  [[nodiscard]] Step step() const {
    if (const Series* phase = heaviest(phases_)) {
      const std::int64_t period = period_of(*phase);
      const std::int64_t time_ns = period > 0 ? period : median(intervals_of(*phase));
      // Unless the job has gone on without its marks.
      if (last_call_ns_ - phase->times_ns.back() < min_repeats * time_ns) return {time_ns, 1};
    }
    // A layer's call comes many times a step, and logging's not in every one. So it takes the
    // rarest that has a hundredth of the bytes.
    const Series* rarest = heaviest(calls_);
    if (!rarest) return {};
    double total = 0;
    for (const auto& entry : calls_) total += entry.second.weight;
    for (const auto& [signature, each] : calls_) {
      if (each.count >= min_repeats && each.count < rarest->count && each.weight >= total / 100)
        rarest = &each;
    }
    return {period_of(*rarest), 0};
  }

 private:
  static constexpr std::size_t max_series = 512, max_times = 257;
  static constexpr std::int64_t min_repeats = 5;

  struct Series {
    std::int64_t count = 0;
    double weight = 0;
    std::deque<std::int64_t> times_ns;
  };
  using AllSeries = std::unordered_map<std::uint64_t, Series>;
  using Times = std::vector<std::int64_t>;

  static void add(AllSeries& all, std::uint64_t key, double weight, std::int64_t time_ns) {
    if (all.size() == max_series && !all.contains(key)) {
      std::erase_if(all, [](const auto& entry) { return entry.second.count < min_repeats; });
      if (all.size() > max_series / 2) all.clear();
    }
    Series& own = all[key];
    ++own.count;
    own.weight += weight;
    own.times_ns.push_back(time_ns);
    if (own.times_ns.size() > max_times) own.times_ns.pop_front();
  }

  static const Series* heaviest(const AllSeries& all) {
    const Series* best = nullptr;
    for (const auto& [key, each] : all) {
      if (each.count >= min_repeats && (!best || each.weight > best->weight)) best = &each;
    }
    return best;
  }

  static std::int64_t median(Times values) {
    std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
    return values[values.size() / 2];
  }

  /// The longest is taken for a pause.
  static Times intervals_of(const Series& series) {
    Times all(series.times_ns.size());
    std::adjacent_difference(series.times_ns.begin(), series.times_ns.end(), all.begin());
    all.erase(all.begin());
    Times sorted = all;
    std::ranges::sort(sorted);
    *std::ranges::max_element(all) = sorted[sorted.size() - 2];
    return all;
  }

  /// The sums of each `count` in a row.
  static Times spans(const Times& intervals, std::ptrdiff_t count) {
    Times all;
    for (auto first = intervals.begin(); intervals.end() - first >= count; ++first)
      all.push_back(std::reduce(first, first + count));
    return all;
  }

  /// How much the intervals differ from those so many later.
  static std::int64_t unlikeness(const Times& intervals, std::ptrdiff_t lag) {
    std::int64_t sum = 0;
    for (auto each = intervals.begin() + lag; each != intervals.end(); ++each)
      sum += std::abs(*each - each[-lag]);
    return sum / (std::ssize(intervals) - lag);
  }

  /// Of the fewest calls that take about the same time wherever they start.
  static std::int64_t period_of(const Series& series) {
    const Times intervals = intervals_of(series);
    for (std::ptrdiff_t count = 1; 4 * count <= std::ssize(intervals); ++count) {
      const Times all = spans(intervals, count);
      const std::int64_t usual = median(all);
      // Any sum of many is regular, so those must be more so.
      const std::int64_t tolerance = usual / (count == 1 ? 4 : 10 + count);
      std::int64_t regular = 0;
      for (const std::int64_t span : all) regular += std::abs(span - usual) <= tolerance ? span : 0;
      // A pause only lengthens a step, while too few calls now and then miss its longest gap.
      const auto is_short = [&](std::int64_t span) { return span < usual - tolerance; };
      if (10 * regular >= 8 * std::reduce(all.begin(), all.end()) &&
          4 * (count + 1) * std::ranges::count_if(all, is_short) < std::ssize(all))
        // Steps of one call that jitter are regular in sums too, but have no pattern that repeats.
        return 5 * unlikeness(intervals, count) <= 4 * unlikeness(intervals, count + 1)
                   ? usual
                   : usual / count;
    }
    return -1;
  }

  AllSeries phases_, calls_;
  std::int64_t last_call_ns_ = 0;
};

}  // namespace fabscope::spool
