#include "tests/cuda_double/machine.h"

#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <string_view>

#include "tests/cuda_double/symbols.h"

namespace fabscope::cuda_double {
namespace {

constexpr int max_gpus = 8;

std::string_view setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value && *value ? value : otherwise;
}

Machine read_machine() {
  const std::string_view count = setting("CUDA_DOUBLE_GPUS_PER_HOST", "1");
  int gpus = 0;
  const char* end = std::from_chars(count.begin(), count.end(), gpus).ptr;
  if (end != count.end() || gpus < 1 || gpus > max_gpus) {
    give_up(fmt::format("CUDA_DOUBLE_GPUS_PER_HOST is {}, but must be 1 to {}", count, max_gpus));
  }
  const std::string_view links = setting("CUDA_DOUBLE_LINKS", "pci");
  if (links != "pci" && links != "nvlink" && links != "pxn" && links != "rails") {
    give_up(fmt::format("CUDA_DOUBLE_LINKS is {}, but must be pci, nvlink, pxn or rails", links));
  }
  if (links != "pci" && gpus == 1) {
    give_up(fmt::format("CUDA_DOUBLE_LINKS={} needs CUDA_DOUBLE_GPUS_PER_HOST above 1", links));
  }
  // MPI counts all ranks as local, and a program may want a GPU for each of them.
  return {gpus, gpus == 1 ? max_gpus : gpus, links != "pci", links == "pxn" || links == "rails",
          links == "rails"};
}

std::string pci_element(const std::string& address, const char* kind, const std::string& inside) {
  return fmt::format(R"(<pci busid="{}" class="{}" vendor="0x10de" device="0x20b0" )"
                     R"(subsystem_vendor="0x10de" subsystem_device="0x134f" )"
                     R"(link_speed="16.0 GT/s PCIe" link_width="16">{}</pci>)",
                     address, kind, inside);
}

/// Each GPU is under a PCI switch of its own.
std::string switch_element(int gpu) {
  constexpr const char *bridge_class = "0x060400", *gpu_class = "0x030200", *nic_class = "0x020000";
  std::string links;
  if (machine().rails) links = R"(<nvlink target="0000:50:00.0" count="12" tclass="0x068000"/>)";
  for (int other = 0; !machine().rails && other < machine().gpus; ++other) {
    if (other == gpu) continue;
    // Few links make few channels, and each channel costs a thread.
    links += fmt::format(R"(<nvlink target="{}" count="1" tclass="{}"/>)", pci_address(other),
                         gpu_class);
  }
  // Only from Hopper on does NCCL find trees that keep to one rail. Without them it uses one NIC.
  const int architecture = machine().rails ? 90 : 80;
  std::string devices =
      pci_element(pci_address(gpu), gpu_class,
                  fmt::format(R"(<gpu dev="{}" sm="{}">{}</gpu>)", gpu, architecture, links));
  if (machine().rails || (gpu == 0 && machine().gpu_direct)) {
    // NCCL knows a NIC by its name, and keeps what this file says over what the plugin says.
    devices += pci_element(fmt::format("0000:{:02x}:00.0", 0x68 + gpu), nic_class,
                           fmt::format(R"(<nic><net name="{}" gdr="1"/></nic>)",
                                       machine().rails ? fmt::format("rail{}", gpu) : "lo"));
  }
  return pci_element(fmt::format("0000:{:02x}:00.0", 0x60 + gpu), bridge_class, devices);
}

/// The path of a topology file that lasts as long as the process.
std::string write_topology() {
  std::string text = R"(<system version="1"><cpu numaid="0" affinity="ffffffff" arch="x86_64" )"
                     R"(vendor="GenuineIntel" familyid="6" modelid="85">)";
  for (int gpu = 0; gpu < machine().gpus; ++gpu) text += switch_element(gpu);
  text += "</cpu></system>\n";
  const int file = ::memfd_create("topology", MFD_CLOEXEC);
  if (file < 0 || ::write(file, text.data(), text.size()) != std::ssize(text)) {
    give_up("cannot write the topology");
  }
  return fmt::format("/proc/self/fd/{}", file);
}

}  // namespace

const Machine& machine() {
  static const Machine value = read_machine();
  return value;
}

std::string pci_address(int gpu) { return fmt::format("0000:{:02x}:00.0", first_pci_bus + gpu); }

void settle_nccl(int rank) {
  ::setenv("NCCL_HOSTID", fmt::format("pretended-{}", rank / machine().ranks_per_host).c_str(), 1);
  // PAT and registered buffers are not played.
  ::setenv("NCCL_PAT_ENABLE", "0", 0);
  ::setenv("NCCL_GRAPH_REGISTER", "0", 0);
  if (machine().nvlink) ::setenv("NCCL_TOPO_FILE", write_topology().c_str(), 1);
}

}  // namespace fabscope::cuda_double
