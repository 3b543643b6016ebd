#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <limits>

#include "workloads/job/job.h"

namespace fabscope {

Bytes available_host_memory() {
  std::uint64_t available = std::numeric_limits<std::uint64_t>::max();
  std::ifstream info{"/proc/meminfo"};
  for (std::string word; info >> word;) {
    if (std::uint64_t kib = 0; word == "MemAvailable:" && info >> kib) available = kib * 1024;
  }
  std::string group;  // Like "0::/job/step".
  std::getline(std::ifstream{"/proc/self/cgroup"}, group);
  std::filesystem::path folder = group.starts_with("0::/") ? group.substr(3) : "/";
  for (bool more = true; more; folder = folder.parent_path()) {
    std::uint64_t limit = 0;
    if (std::ifstream{"/sys/fs/cgroup" + folder.string() + "/memory.max"} >> limit) {
      available = std::min(available, limit);
    }
    more = folder.has_relative_path();
  }
  return {available};
}

void require_memory(const Job& job, int ranks, Bytes available, const std::string& where) {
  const std::uint64_t room = available.count / static_cast<std::uint64_t>(ranks);
  for (const auto& workload : job.workloads) {
    const Bytes each = workload->memory_per_rank();
    if (each.count <= room) continue;
    std::string fix = "Choose a smaller size or context.";
    if (const auto scale = workload->scale(); scale && room > 0) {
      // With a tenth to spare, for what does not shrink.
      const double times = static_cast<double>(each.count) / (0.9 * static_cast<double>(room));
      fix = fmt::format("They fit with --scale 1/{:.0f}.", std::ceil(times / *scale));
    }
    throw InputError{fmt::format("{} {}{}, and {} has {} free. {}", memory_refusal, to_text(each),
                                 ranks > 1 ? fmt::format(" on each of {} ranks", ranks) : "", where,
                                 to_text(available), fix)};
  }
}

}  // namespace fabscope
