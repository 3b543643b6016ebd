#include "emulator/placement.h"

#include <fcntl.h>
#include <hwloc.h>
#include <sched.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>
#include <utility>

#include "plugin/os/descriptor.h"

namespace fabscope {
namespace {

using CpuSet = std::unique_ptr<hwloc_bitmap_s, decltype(&::hwloc_bitmap_free)>;

hwloc_topology_t machine() {
  static hwloc_topology* const loaded = [] {
    hwloc_topology_t topology = nullptr;
    if (::hwloc_topology_init(&topology) == 0 && ::hwloc_topology_load(topology) == 0)
      return topology;
    throw std::system_error{errno, std::generic_category(), "hwloc cannot find this host's cores"};
  }();
  return loaded;
}

CpuSet set_of(std::span<const int> cpus) {
  CpuSet set{::hwloc_bitmap_alloc(), ::hwloc_bitmap_free};
  for (const int cpu : cpus) ::hwloc_bitmap_set(set.get(), cpu);
  return set;
}

std::vector<int> cpus_of(std::span<const Core> cores) {
  std::vector<int> cpus;
  for (const Core& core : cores) cpus.insert(cpus.end(), core.begin(), core.end());
  std::ranges::sort(cpus);
  return cpus;
}

}  // namespace

std::vector<Core> allowed_cores() {
  const CpuSet allowed = set_of({});
  ::hwloc_get_cpubind(machine(), allowed.get(), HWLOC_CPUBIND_THREAD);
  std::vector<Core> cores;
  hwloc_obj_t cpu = nullptr, last = nullptr;
  while ((cpu = ::hwloc_get_next_obj_inside_cpuset_by_type(machine(), allowed.get(), HWLOC_OBJ_PU,
                                                           cpu))) {
    hwloc_obj_t core = ::hwloc_get_ancestor_obj_by_type(machine(), HWLOC_OBJ_CORE, cpu);
    if (!core || core != std::exchange(last, core)) cores.emplace_back();
    cores.back().push_back(static_cast<int>(cpu->os_index));
  }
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
  if (!cpus.empty() &&
      ::hwloc_set_cpubind(machine(), set_of(cpus).get(), HWLOC_CPUBIND_THREAD) != 0) {
    throw std::system_error{errno, std::generic_category(), "cannot bind this rank to its CPUs"};
  }
}

std::string cpu_list(std::span<const Core> cores) {
  const CpuSet set = set_of(cpus_of(cores));
  std::string list(::hwloc_bitmap_list_snprintf(nullptr, 0, set.get()), '\0');
  ::hwloc_bitmap_list_snprintf(list.data(), list.size() + 1, set.get());
  return list;
}

void enter_network_namespace(const std::string& path) {
  const Descriptor target{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  if (!target || ::setns(target.get(), CLONE_NEWNET) != 0) {
    const int error = errno;
    throw std::system_error{error, std::generic_category(), "cannot enter the namespace " + path};
  }
}

}  // namespace fabscope
