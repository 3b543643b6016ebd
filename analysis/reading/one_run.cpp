#include "analysis/reading/one_run.h"

#include <algorithm>

namespace fabscope::reading {

void Runs::add(int rank, const trace::RankTrace& trace) {
  Run& run = runs_[trace.text("run")];
  run.ranks.push_back(rank);
  run.size = trace.integer("ranks");
  if (trace.attributes.contains("run") || !trace.attributes.contains("started_unix_ns") ||
      trace.totals.empty() || !trace.clock.empty()) {
    return;
  }
  const std::int64_t end_ns =
      std::ranges::max(trace.totals, {}, &trace::TotalRow::last_completed_ns).last_completed_ns;
  Host& host = hosts_[trace.text("host")];
  host.last_start = std::max(host.last_start, {trace.integer("started_unix_ns"), rank});
  host.first_end = std::min(host.first_end, {trace.integer("clock_zero_unix_ns") + end_ns, rank});
}

std::string Runs::main_run() const {
  const auto best = std::ranges::max_element(runs_, {}, [](const auto& entry) {
    const Run& run = entry.second;
    const bool is_whole = run.size > 1 && std::ssize(run.ranks) == run.size;
    return std::tuple{is_whole, run.ranks.size(), -run.ranks.front()};
  });
  return best == runs_.end() ? "" : best->first;
}

std::vector<int> Runs::strangers() const {
  const std::string own = main_run();
  std::vector<int> ranks;
  for (const auto& [name, run] : runs_) {
    if (name != own) ranks.insert(ranks.end(), run.ranks.begin(), run.ranks.end());
  }
  std::ranges::sort(ranks);
  return ranks;
}

std::optional<std::pair<int, int>> Runs::out_of_step() const {
  for (const auto& [name, host] : hosts_) {
    if (host.last_start.first > host.first_end.first &&
        host.last_start.second != host.first_end.second) {
      return std::pair{host.last_start.second, host.first_end.second};
    }
  }
  return std::nullopt;
}

}  // namespace fabscope::reading
