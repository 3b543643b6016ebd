#include "workloads/job/memory_limit.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>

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
  const Bytes each = job.memory_per_rank();
  if (each.count <= available.count / static_cast<std::uint64_t>(ranks)) return;
  throw InputError{fmt::format(
      "the buffers need {}{}, and {} has {} free. Choose a smaller size or context.", to_text(each),
      ranks > 1 ? fmt::format(" on each of {} ranks", ranks) : "", where, to_text(available))};
}

}  // namespace fabscope
