#include "workloads/core/hardware.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "workloads/input/input_error.h"
#include "workloads/input/text.h"

namespace fabscope {
namespace {

constexpr Bytes gibibytes(std::uint64_t count) { return {count << 30}; }

// A name comes before any that it contains.
constexpr std::array gpus{GpuModel{"v100", {1200e9}, false, gibibytes(32), 125e12, 900},
                          GpuModel{"a100", {2400e9}, false, gibibytes(80), 312e12, 2039},
                          GpuModel{"h100", {3600e9}, true, gibibytes(80), 989e12, 3350},
                          GpuModel{"h800", {1600e9}, true, gibibytes(80), 989e12, 3350},
                          GpuModel{"gh200", {3600e9}, false, gibibytes(96), 989e12, 4000},
                          GpuModel{"h200", {3600e9}, true, gibibytes(141), 989e12, 4800},
                          GpuModel{"gb200", {7200e9}, true, gibibytes(186), 2500e12, 8000},
                          GpuModel{"b200", {7200e9}, true, gibibytes(180), 2250e12, 7700}};

constexpr std::array<std::string_view, 5> algorithm_names{"RING", "TREE", "NVLS", "NVLS_TREE", ""};

}  // namespace

GpuModel parse_gpu(std::string_view name) {
  std::vector<std::string_view> names;
  for (const GpuModel& gpu : gpus) {
    if (names.emplace_back(gpu.name) == folded(name)) return gpu;
  }
  throw InputError{fmt::format(
      "'{:.60}' is not one of: {}. Give the nearest, and --nvlink-rate where that differs.", name,
      fmt::join(names, ", "))};
}

std::optional<GpuModel> gpu_called(std::string_view product) {
  const std::string name = folded(product);
  const auto has = [&](std::string_view part) { return name.find(part) != name.npos; };
  const auto* gpu = std::ranges::find_if(gpus, has, &GpuModel::name);
  if (gpu == gpus.end() || has("pcie") || has(" nvl") || has("rtx")) return std::nullopt;
  return *gpu;
}

std::string_view name_of(Algorithm algorithm) {
  return algorithm_names[static_cast<int>(algorithm)];
}

Algorithms Algorithms::parse(std::string_view list) {
  constexpr std::array<std::string_view, 7> names{
      "ring", "tree", "nvls", "nvlstree", "collnetdirect", "collnetchain", "pat"};
  std::string own = folded(list);
  constexpr std::string_view prefix = "allreduce:";
  if (const std::size_t at = own.find(prefix); at != own.npos) own.erase(0, at + prefix.size());
  own = own.substr(0, own.find(';'));
  if (own.empty() || own.find(':') != own.npos) return {};
  const bool excludes = own.starts_with('^');
  unsigned bits = 0;
  for (const std::string& item : split(own.substr(excludes ? 1 : 0))) {
    const auto* name = std::ranges::find(names, item);
    if (name == names.end())
      throw InputError{fmt::format("'{:.60}' is not one of: ring, tree, nvls, nvlstree.", item)};
    bits |= 1U << (name - names.begin());
  }
  return {excludes ? ~bits : bits};
}

Hardware Hardware::with_nccl(std::optional<BitRate> line_rate, const std::optional<GpuModel>& gpu) {
  Hardware hardware = without_nccl(line_rate, true);
  hardware.nccl_runs_collectives = hardware.nccl_sends_messages = true;
  if (gpu) hardware.nvlink_rate = gpu->nvlink_rate;
  hardware.has_nvls = gpu && gpu->has_nvls;
  return hardware;
}

Hardware Hardware::without_nccl(std::optional<BitRate> line_rate, bool has_rdma) {
  constexpr Framing jumbo_tcp{8948, 66};
  return {.line_rate = line_rate,
          .payload_share = (has_rdma ? Framing{} : jumbo_tcp).payload_share(),
          .latency = Seconds{has_rdma ? 5e-6 : 30e-6}};
}

}  // namespace fabscope
