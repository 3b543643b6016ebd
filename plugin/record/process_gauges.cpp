#include "plugin/record/process_gauges.h"

#include <dirent.h>

#include <fstream>

#include "plugin/os/clock.h"

namespace fabscope::plugin {
namespace {

std::atomic<std::int64_t> live_registrations{0};

/// Without the pages of files, which the kernel may reclaim while a leak grows.
std::uint64_t private_bytes() {
  std::uint64_t mapped = 0, resident = 0, of_files = 0;
  if (!(std::ifstream{"/proc/self/statm"} >> mapped >> resident >> of_files))
    return spool::unreadable;
  return (resident - of_files) * static_cast<std::uint64_t>(::getpagesize());
}

std::uint64_t open_descriptors() {
  DIR* const folder = ::opendir("/proc/self/fd");
  if (!folder) return spool::unreadable;
  std::uint64_t count = 0;
  while (const dirent* entry = ::readdir(folder)) count += entry->d_name[0] != '.';
  ::closedir(folder);
  return count - 1;  // Less the folder's own.
}

}  // namespace

void count_registrations(int change) noexcept {
  live_registrations.fetch_add(change, std::memory_order_relaxed);
}

void ProcessGauges::sample() {
  const std::int64_t now_ns = monotonic_ns();
  if (now_ns < next_ns_) return;
  next_ns_ = now_ns + 1'000'000'000;

  constexpr std::array names{"process_private_bytes", "process_descriptors",
                             "process_registrations"};
  const std::array values{private_bytes(), open_descriptors(),
                          static_cast<std::uint64_t>(live_registrations.load())};
  std::vector<spool::CounterValue> changed;
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (std::exchange(last_[i], values[i]) == values[i]) continue;
    changed.push_back({recorder_.name(names[i]), values[i]});
  }
  if (!changed.empty()) recorder_.counters(spool::unknown, {now_ns, 0, 0}, changed);
}

}  // namespace fabscope::plugin
