#include <fmt/format.h>
#include <linux/pci_regs.h>

#include <algorithm>
#include <cstdlib>

#include "analysis/hosts/doctor/checks.h"
#include "workloads/core/units.h"
#include "workloads/input/text.h"

namespace fabscope::doctor {
namespace {

using Ports = std::vector<const Port*>;

Place place_of_gpu(const Host& host, const PciPath& gpu) {
  return {host.name, "GPU " + gpu.devices.back().address};
}

/// Before packet headers, so no port can get more out of it.
BitRate capacity(int width, double gtransfers_per_s) {
  const double line_code = gtransfers_per_s < 8 ? 8.0 / 10 : 128.0 / 130;
  return {width * gtransfers_per_s * 1e9 * line_code};
}

/// `port` is null for a GPU, which lowers its link's speed when idle. `carries_rdma` is whether the
/// port's traffic crosses this link.
void check_pcie_link(const PciDevice& below, const PciDevice& above, const Port* port,
                     bool carries_rdma, const Notes& notes) {
  if (!below.width || !below.max_width || !below.gtransfers_per_s || !below.max_gtransfers_per_s) {
    return notes.unchecked("the PCIe link's width or speed is hidden, as from a virtual function");
  }
  if (!above.max_width || !above.max_gtransfers_per_s) {
    return notes.unchecked("the PCIe link's upper end is hidden, as in a virtual machine");
  }
  const int width = std::min(*below.max_width, *above.max_width);
  const double speed = std::min(*below.max_gtransfers_per_s, *above.max_gtransfers_per_s);
  const std::string link = fmt::format("the PCIe link of {} runs at x{} and {:g} GT/s",
                                       below.address, *below.width, *below.gtransfers_per_s);
  const BitRate maximum = capacity(*below.width, *below.gtransfers_per_s);
  if (*below.width < width || (port && *below.gtransfers_per_s < speed)) {
    notes.error("pcie_degraded",
                fmt::format("{}, but both its ends can do x{} and {:g} GT/s", link, width, speed),
                "Reseat the card and its riser, and check the slot's settings in the BIOS.");
  } else if (port && carries_rdma && maximum.bits_per_s < port->rate_bits_per_s) {
    notes.warning("pcie_too_slow",
                  fmt::format("{}, which carries at most {} of the port's {}", link,
                              to_text(maximum), to_text(BitRate{*port->rate_bits_per_s})),
                  "Move the card to a wider or faster slot.");
  }
}

/// A path alternates between ports that face down and up, and each such pair is one link. Traffic
/// turns towards the GPU below the first `turn` devices.
void check_pcie(const PciPath& path, const Port* port, std::size_t turn, const Notes& notes) {
  const std::vector<PciDevice>& devices = path.devices;
  if (devices.empty()) return notes.unchecked("sysfs shows no PCI device for the port");
  for (auto index = std::ssize(devices) - 1; index >= 0; index -= 2) {
    check_pcie_link(devices[index], index > 0 ? devices[index - 1] : PciDevice{}, port,
                    static_cast<std::size_t>(index) >= turn, notes);
  }
}

bool has_dma_buf_kernel(const Host& host) {
  char* end = nullptr;
  const long major = std::strtol(host.kernel.c_str(), &end, 10);
  const long minor = *end == '.' ? std::strtol(end + 1, nullptr, 10) : 0;
  return std::pair{major, minor} >= std::pair{5L, 12L};
}

void check_gpudirect(const Host& host, const Ports& nics, const Notes& notes) {
  if (host.gpu_driver.empty()) {
    return notes.error("no_gpu_driver", "there is an NVIDIA GPU, but its driver is not loaded",
                       "Run `modprobe nvidia`, or start the container with its GPUs.");
  }
  if (const std::string level = host.setting("NCCL_NET_GDR_LEVEL");
      folded(level) == "loc" || level == "0") {
    notes.warning("gpudirect_disabled", "NCCL_NET_GDR_LEVEL=" + level + " turns GPUDirect RDMA off",
                  "Unset NCCL_NET_GDR_LEVEL.");
  }
  if (host.peer_memory) return;
  const char* obstacle = nullptr;
  if (!has_dma_buf_kernel(host)) obstacle = "DMA-BUF needs Linux 5.12 or a backport";
  if (!host.gpu_driver_is_open) obstacle = "DMA-BUF needs NVIDIA's open kernel module";
  if (host.setting("NCCL_DMABUF_ENABLE") == "0") obstacle = "NCCL_DMABUF_ENABLE=0";
  if (obstacle) {
    notes.warning("no_gpudirect",
                  fmt::format("nvidia-peermem is not loaded and {}, so data goes through host "
                              "memory",
                              obstacle),
                  "Run `modprobe nvidia-peermem`, or make DMA-BUF possible.");
  } else if (!std::ranges::all_of(
                 nics, [](const Port* nic) { return nic->driver.starts_with("mlx5"); })) {
    notes.unchecked("only a run can show whether this NIC's driver registers a DMA-BUF");
  }
}

/// How many bridges, from the root port down, two devices have in common.
std::size_t shared_bridges(const PciPath& one, const PciPath& other) {
  const auto parting = std::ranges::mismatch(one.devices, other.devices, {}, &PciDevice::address,
                                             &PciDevice::address);
  return parting.in1 - one.devices.begin();
}

/// The root port, and a switch's port that faces it.
constexpr std::size_t bridges_of_a_switch = 2;

void check_distance(const Host& host, const PciPath& gpu, const Ports& nics, const Notes& notes) {
  const auto is_near = [&](const Port* nic) {
    return shared_bridges(gpu, nic->pci) >= bridges_of_a_switch;
  };
  if (std::ranges::any_of(nics, is_near)) return;
  if (gpu.devices.size() == 1 || !host.setting("NCCL_TOPO_FILE").empty()) {
    return notes.unchecked("sysfs does not show the true PCIe tree, as in a virtual machine");
  }
  const bool shares_socket = !gpu.numa_node || std::ranges::any_of(nics, [&](const Port* nic) {
    return nic->pci.numa_node.value_or(*gpu.numa_node) == gpu.numa_node;
  });
  const std::string level = folded(host.setting("NCCL_NET_GDR_LEVEL"));
  if (!shares_socket) {
    notes.warning("gpu_far_from_nic",
                  fmt::format("no active NIC is on the GPU's NUMA node {}", *gpu.numa_node),
                  "Put a NIC beside the GPU; if there is one, bring it up and list it in "
                  "NCCL_IB_HCA.");
  } else if (level != "phb" && level != "sys") {
    notes.warning("gpu_behind_cpu",
                  "no active NIC shares a PCIe switch with the GPU, so NCCL may stage its data in "
                  "host memory",
                  "If a NIC sits beside the GPU, bring it up and list it in NCCL_IB_HCA. On a "
                  "host built without switches, try NCCL_NET_GDR_LEVEL=PHB.");
  }
}

/// The bridges at which traffic between a GPU and a NIC under one switch could turn.
std::map<std::string, std::optional<int>> bridges_between(const Host& host, const Ports& nics) {
  std::map<std::string, std::optional<int>> controls;
  for (const PciPath& gpu : host.gpus) {
    for (const Port* nic : nics) {
      const std::size_t shared = shared_bridges(gpu, nic->pci);
      if (shared < bridges_of_a_switch) continue;
      for (const PciPath* path : {&gpu, &nic->pci}) {
        for (std::size_t index = shared; index + 1 < path->devices.size(); ++index) {
          controls[path->devices[index].address] = path->devices[index].acs_control;
        }
      }
    }
  }
  return controls;
}

void check_acs(const Host& host, const Ports& nics, Diagnosis& diagnosis) {
  const auto bridges = bridges_between(host, nics);
  if (bridges.empty()) {
    Notes{diagnosis, "acs", {host.name}}.unchecked(
        "no PCIe switch is seen between a GPU and a NIC");
  }
  for (const auto& [address, control] : bridges) {
    const Notes notes{diagnosis, "acs", {host.name, "bridge " + address}};
    if (!control) {
      notes.unchecked("only root can read a bridge's ACS settings");
    } else if (*control & (PCI_ACS_RR | PCI_ACS_CR | PCI_ACS_EC)) {
      notes.error("acs_redirects",
                  fmt::format("ACS (control {:#06x}) sends traffic between GPU and NIC through the "
                              "CPU",
                              *control),
                  fmt::format("Turn ACS off in the BIOS, or run `setpci -s {} ECAP_ACS+0x6.w=0000` "
                              "after each boot. Virtual machines need ACS: enable ATS in the NIC "
                              "instead.",
                              address));
    }
  }
}

}  // namespace

void check_pci(const Host& host, Diagnosis& diagnosis) {
  Ports nics;
  for (const Port& port : host.ports) {
    if (!is_active(port) || !port.number || port.transport == Transport::soft_roce) continue;
    nics.push_back(&port);
    // GPUDirect never crosses the links above the switch that a NIC shares with its GPU. Before
    // the GPUs have arrived, that is taken to be the topmost one.
    std::size_t turn = host.gpus.empty() && port.pci.devices.size() > 2 ? bridges_of_a_switch : 0;
    for (const PciPath& gpu : host.gpus) turn = std::max(turn, shared_bridges(gpu, port.pci));
    check_pcie(port.pci, &port, turn, {diagnosis, "pcie", place_of(host, port)});
  }
  for (const PciPath& gpu : host.gpus) {
    check_pcie(gpu, nullptr, 0, {diagnosis, "pcie", place_of_gpu(host, gpu)});
  }
  if (host.gpus.empty() || nics.empty()) {
    for (const char* check : {"gpudirect", "acs", "distance"}) {
      Notes{diagnosis, check, {host.name}}.unchecked(host.gpus.empty() ? "there is no NVIDIA GPU"
                                                                       : "no RDMA NIC is active");
    }
    return;
  }
  check_gpudirect(host, nics, {diagnosis, "gpudirect", {host.name}});
  check_acs(host, nics, diagnosis);
  for (const PciPath& gpu : host.gpus) {
    check_distance(host, gpu, nics, {diagnosis, "distance", place_of_gpu(host, gpu)});
  }
}

}  // namespace fabscope::doctor
