#include "emulator/placement.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <map>
#include <system_error>

#include "plugin/os/descriptor.h"

namespace fabscope {
namespace {

int topology(int cpu, const char* file, int fallback) {
  int value = 0;
  std::ifstream stream{fmt::format("/sys/devices/system/cpu/cpu{}/topology/{}", cpu, file)};
  return stream >> value ? value : fallback;
}

std::vector<int> cpus_of(std::span<const Core> cores) {
  std::vector<int> cpus;
  for (const Core& core : cores) cpus.insert(cpus.end(), core.begin(), core.end());
  std::ranges::sort(cpus);
  return cpus;
}

}  // namespace

std::vector<Core> allowed_cores() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  std::map<std::pair<int, int>, Core> by_place;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    // A core goes by the first of its threads.
    by_place[{topology(cpu, "physical_package_id", 0), topology(cpu, "thread_siblings_list", cpu)}]
        .push_back(cpu);
  }
  std::vector<Core> cores;
  cores.reserve(by_place.size());
  for (auto& entry : by_place) cores.push_back(std::move(entry.second));
  return cores;
}

std::vector<int> share_of(std::span<const Core> cores, int ranks, int index, int minimum) {
  const std::size_t each = cores.size() / static_cast<std::size_t>(ranks);
  const auto count = static_cast<int>(cores.size());
  if (minimum == 1 && count > 0 && each == 0 && ranks % count == 0)
    return cores[index * count / ranks];
  if (each < static_cast<std::size_t>(minimum)) return cpus_of(cores);
  // Spare cores are spread out, so that the later ranks stay on the later sockets.
  return cpus_of(cores.subspan(index * cores.size() / static_cast<std::size_t>(ranks), each));
}

void bind_to(std::span<const int> cpus) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  if (!cpus.empty() && ::sched_setaffinity(0, sizeof set, &set) != 0) {
    throw std::system_error{errno, std::generic_category(), "cannot bind this rank to its CPUs"};
  }
}

std::string cpu_list(std::span<const Core> cores) {
  const std::vector<int> cpus = cpus_of(cores);
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    runs.push_back(last > first ? fmt::format("{}-{}", cpus[first], cpus[last])
                                : fmt::to_string(cpus[first]));
  }
  return fmt::to_string(fmt::join(runs, ","));
}

void enter_network_namespace(const std::string& path) {
  const Descriptor target{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  if (!target || ::setns(target.get(), CLONE_NEWNET) != 0) {
    const int error = errno;
    throw std::system_error{error, std::generic_category(), "cannot enter the namespace " + path};
  }
}

}  // namespace fabscope
