#include "plugin/record/windows.h"

#include <cmath>

namespace fabscope::spool {
namespace {

constexpr std::size_t min_windows = 48, max_windows = 1024;

struct SavedTotal {
  std::uint64_t series;
  WindowTotal total;
};

}  // namespace

WindowTotal& WindowTotal::operator+=(const WindowTotal& other) {
  using T = WindowTotal;
  for (const auto sum :
       {&T::count, &T::bytes, &T::timed, &T::timed_bytes, &T::time_ns, &T::busy_ns})
    this->*sum = wrapping_sum(this->*sum, other.*sum);
  max_ns = std::max(max_ns, other.max_ns);
  return *this;
}

std::uint32_t Windows::number_of(const Series& series) {
  const auto [entry, is_new] = numbers_.try_emplace(series, series_.size());
  if (is_new) series_.push_back(series);
  return entry->second;
}

Window& Windows::at(std::int64_t unix_ns) {
  unix_ns = std::clamp<std::int64_t>(unix_ns, 0, open_end_ns / 2);
  const auto next = windows_.upper_bound(unix_ns);
  if (next != windows_.begin() && unix_ns < std::prev(next)->second.end_ns)
    return std::prev(next)->second;
  const std::int64_t start_ns = unix_ns - unix_ns % finest_ns;
  return windows_.emplace_hint(next, start_ns, Window{{start_ns, start_ns + finest_ns}, {}})
      ->second;
}

std::vector<Slowdown> Windows::slowdowns() const {
  std::vector<TimeSpan> spans;
  std::vector<Effort> efforts;
  std::vector<double> calls;
  std::map<std::int64_t, std::int64_t> longest_ns;  // By the window's end.
  std::vector<bool> is_paused;
  for (const auto& [start_ns, window] : windows_) {
    double count = 0, paused_ns = 0;
    for (const auto& [number, total] : window.totals) {
      const Series::Of of = series_[number].of;
      if (of == Series::checkpoint) paused_ns += static_cast<double>(total.time_ns);
      if (of != Series::collectives && of != Series::messages) continue;
      count += static_cast<double>(total.count);
      longest_ns[window.end_ns] = std::max(longest_ns[window.end_ns], total.max_ns);
      efforts.push_back({number, spans.size(),
                         static_cast<double>(total.timed_bytes) + static_cast<double>(total.timed),
                         static_cast<double>(total.busy_ns)});
    }
    spans.push_back(window);
    calls.push_back(count);
    is_paused.push_back(2 * paused_ns >= static_cast<double>(window.length_ns()));
  }
  std::array<std::vector<Slowdown>, 3> sorts;
  for (const Slowdown& each : find_slowdowns(spans, excess_by_window(efforts, spans.size())))
    sorts[is_few_waits(each.lost_ns, static_cast<double>(longest_ns[each.end_ns]))].push_back(each);
  // The rank that the others wait for sees only that the job is slower.
  std::vector<double> behind_ns = behind_by_window(spans, calls);
  for (std::size_t i = 0; i < spans.size(); ++i) behind_ns[i] = is_paused[i] ? 0 : behind_ns[i];
  sorts[2] = find_slowdowns(spans, behind_ns);
  std::vector<Slowdown> all;
  for (std::size_t place = 0; all.size() < sorts[0].size() + sorts[1].size() + sorts[2].size();
       ++place) {
    for (const std::vector<Slowdown>& sort : sorts) {
      if (place < sort.size()) all.push_back(sort[place]);
    }
  }
  return all;
}

void Windows::coarsen(std::size_t max_bytes) {
  std::size_t totals = 0;
  for (const auto& entry : windows_) totals += entry.second.totals.size();
  const auto fits = [&](double share) {
    return windows_.size() <= min_windows ||
           (static_cast<double>(windows_.size()) <= share * max_windows &&
            static_cast<double>(totals * sizeof(SavedTotal)) <=
                share * static_cast<double>(max_bytes));
  };
  if (fits(1)) return;

  // A round time is worth more, so that all ranks give up the same edges.
  std::map<std::int64_t, double> worth;
  const std::int64_t now_ns = windows_.rbegin()->second.end_ns;
  for (const auto& [start_ns, window] : windows_) {
    const std::int64_t seconds = start_ns / finest_ns;
    worth[start_ns] =
        static_cast<double>(seconds & -seconds) / static_cast<double>(now_ns - start_ns);
  }
  const std::size_t room = std::clamp(max_bytes / sizeof(SavedTotal) * windows_.size() / totals,
                                      min_windows, max_windows);
  std::vector<Slowdown> kept = slowdowns();
  kept.resize(std::min(kept.size(), room / 10));
  for (const Slowdown& each : kept) {
    for (const std::int64_t edge_ns :
         {each.start_ns, each.end_ns, each.with_margins.start_ns, each.with_margins.end_ns}) {
      if (const auto next = worth.lower_bound(edge_ns); next != worth.end())
        next->second = HUGE_VAL;
    }
  }
  std::vector<std::pair<std::int64_t, double>> edges{std::next(worth.begin()), worth.end()};
  std::ranges::stable_sort(edges, {}, [](const auto& edge) { return edge.second; });
  // Further than it must, so that this is seldom needed.
  for (auto edge = edges.begin(); !fits(0.8); ++edge) {
    const auto later = windows_.find(edge->first);
    Window& earlier = std::prev(later)->second;
    totals -= earlier.totals.size() + later->second.totals.size();
    for (const auto& [number, total] : later->second.totals) earlier.totals[number] += total;
    earlier.end_ns = later->second.end_ns;
    totals += earlier.totals.size();
    windows_.erase(later);
  }
}

void Windows::save(std::vector<char>& bytes) const {
  put_list(bytes, series_);
  put(bytes, std::uint64_t{windows_.size()});
  for (const auto& [start_ns, window] : windows_) {
    put(bytes, TimeSpan{window});
    put(bytes, std::uint64_t{window.totals.size()});
    for (const auto& [number, total] : window.totals) put(bytes, SavedTotal{number, total});
  }
}

void Windows::load(std::span<const char>& bytes) {
  for (const Series& series : take_list<Series>(bytes)) number_of(series);
  for (auto left = take_one<std::uint64_t>(bytes); left > 0; --left) {
    const auto span = take_one<TimeSpan>(bytes);
    Window& window = windows_[span.start_ns] = {span, {}};
    for (const auto& [number, total] : take_list<SavedTotal>(bytes))
      window.totals[static_cast<std::uint32_t>(number)] = total;
  }
}

}  // namespace fabscope::spool
