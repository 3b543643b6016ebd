#include "analysis/watch/watcher.h"

#include "analysis/trace/spool_folder.h"
#include "plugin/os/clock.h"
#include "workloads/core/collective.h"

namespace fabscope::watch {

void Watcher::renew(Process& process, spool::Status status, Sums& sums) {
  const spool::Status& before = process.status;
  if (before.seen_ns != spool::unknown) {
    const Seconds time = from_ns(status.seen_ns - before.seen_ns);
    process.bits_per_s.assign(status.ports.size(), {});
    for (std::size_t port = 0; port < status.ports.size(); ++port) {
      const spool::PortTotal earlier =
          port < before.ports.size() ? before.ports[port] : spool::PortTotal{};
      for (const int way : {0, 1})
        process.bits_per_s[port][way] =
            8 * static_cast<double>(status.ports[port].bytes[way] - earlier.bytes[way]) /
            time.count();
    }
    for (std::size_t i = 0; i < status.collectives.size(); ++i) {
      const spool::CollectiveTotal& total = status.collectives[i];
      auto& [bytes, time_ns] = sums[{std::string{total.kind.text()}, total.ranks}];
      bytes += total.bytes - (i < before.collectives.size() ? before.collectives[i].bytes : 0);
      time_ns +=
          total.time_ns - (i < before.collectives.size() ? before.collectives[i].time_ns : 0);
    }
  }
  process.status = std::move(status);
  process.renewed_ns = monotonic_ns();
}

Window Watcher::look() {
  Window window{.unix_ns = unix_ns(), .attempt = spool::newest_attempt(run_folder_)};
  if (std::exchange(attempt_, window.attempt) != window.attempt) processes_.clear();
  const std::int64_t began_ns = monotonic_ns();
  Sums sums;
  for (const auto& spool : trace::find_spools(spool::attempt_folder(run_folder_, attempt_))) {
    Process& process = processes_[spool];
    if (auto status = spool::read_status(spool); status && status->seen_ns > process.status.seen_ns)
      renew(process, std::move(*status), sums);
    window.is_running = window.is_running || spool::is_in_use(spool);
  }
  for (const auto& [key, sum] : sums) {
    const auto kind = find_collective(key.first);
    const double bus_bytes =
        static_cast<double>(sum.first) * (kind ? algo_factor(*kind, key.second) : 1);
    if (sum.first > 0 && sum.second > 0)
      window.collectives.push_back(
          {key.first, key.second, bus_bytes / static_cast<double>(sum.second)});
  }

  // Those that have been sealed stay as they were last seen.
  std::vector<spool::Status> ranks;
  std::int64_t newest_ns = 0;
  for (const auto& entry : processes_)
    newest_ns = std::max(newest_ns, entry.second.status.seen_unix_ns());
  std::map<std::tuple<std::string_view, std::string_view, std::optional<int>>,
           std::array<double, 2>>
      nics;
  for (const auto& [spool, process] : processes_) {
    const spool::Status& status = process.status;
    if (status.rank < 0) continue;
    ranks.push_back(status);
    window.ranks =
        static_cast<int>(std::max({std::int64_t{window.ranks}, status.ranks, status.rank + 1}));
    const bool is_reporting = window.is_running && !status.is_complete &&
                              newest_ns - status.seen_unix_ns() < causes::missed_status_ns;
    window.reporting += is_reporting;
    // It reports twice a second, so older rates are no longer true.
    const bool is_fresh = is_reporting && began_ns - process.renewed_ns < 800'000'000;
    for (std::size_t port = 0; port < process.bits_per_s.size(); ++port) {
      const auto& [device, bytes] = status.ports[port];
      if (bytes[0] + bytes[1] == 0) continue;
      const bool is_native = device.text() == "native";
      auto& rates = nics[{status.host.text(), is_native ? "" : device.text(),
                          is_native ? std::optional<int>{status.rank} : std::nullopt}];
      for (const int way : {0, 1}) rates[way] += is_fresh ? process.bits_per_s[port][way] : 0;
    }
  }
  for (const auto& [key, rates] : nics)
    window.nics.push_back(
        {std::string{std::get<0>(key)}, std::string{std::get<1>(key)}, std::get<2>(key), rates});
  std::ranges::sort(ranks, {}, &spool::Status::rank);
  window.step = causes::step_time(ranks);
  if (window.is_running)
    window.findings = causes::find_hangs(ranks, causes::JobState::running).findings;
  return window;
}

}  // namespace fabscope::watch
