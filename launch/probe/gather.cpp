#include "launch/probe/gather.h"

#include <unistd.h>

#include <sstream>
#include <thread>

#include "plugin/environment.h"
#include "workloads/input/input_error.h"
#include "workloads/input/text.h"

namespace fabscope::doctor {
namespace {

namespace fs = std::filesystem;
using plugin::read_line;
using plugin::Variables;

Variables nccl_settings(const Sources& sources) {
  Variables all = plugin::with_nccl_files(sources.environment, sources.root);
  std::erase_if(all, [](const auto& entry) {
    constexpr std::array prefixes{"NCCL_IB_",     "NCCL_NET",     "NCCL_CROSS_NIC",
                                  "NCCL_SOCKET_", "NCCL_DMABUF_", "NCCL_TOPO_FILE"};
    const auto matches = [&](const char* prefix) { return entry.first.starts_with(prefix); };
    return entry.second.empty() || std::ranges::none_of(prefixes, matches);
  });
  return all;
}

std::optional<std::int64_t> memlock_bytes(const fs::path& root) {
  constexpr std::string_view label = "Max locked memory";
  std::ifstream limits{root / "proc/self/limits"};
  for (std::string line; std::getline(limits, line);) {
    if (!line.starts_with(label)) continue;
    const std::string_view soft = trim(std::string_view{line}.substr(label.size()));
    return soft.starts_with("unlimited") ? -1 : leading_number<std::int64_t>(soft);
  }
  return std::nullopt;
}

void gather_gpu_driver(const fs::path& root, Host& host) {
  const std::string banner = read_line(root / "proc/driver/nvidia/version");
  host.gpu_driver_is_open = banner.find("Open Kernel Module") != std::string::npos;
  std::istringstream words{banner};
  for (std::string word; host.gpu_driver.empty() && words >> word;) {
    if (leading_number<int>(word)) host.gpu_driver = word;
  }
  for (const char* module : {"module/nvidia_peermem", "kernel/mm/memory_peers/nv_mem",
                             "kernel/mm/memory_peers/nv_mem_nc"}) {
    if (!read_line(root / "sys" / module / "version").empty()) host.peer_memory = true;
  }
}

std::string host_name(const fs::path& root) {
  std::string name = read_line(root / "proc/sys/kernel/hostname");
  std::array<char, 256> own{};
  if (name.empty() && ::gethostname(own.data(), own.size() - 1) == 0) name = own.data();
  return name;
}

}  // namespace

Host gather(const Sources& sources) {
  Host host;
  host.name = host_name(sources.root);
  host.kernel = read_line(sources.root / "proc/sys/kernel/osrelease");
  host.settings = nccl_settings(sources);
  host.file_flaws = plugin::nccl_file_flaws(sources.environment, sources.root);
  host.memlock_bytes = memlock_bytes(sources.root);
  host.gpus = gather_gpus(sources.root);
  gather_gpu_driver(sources.root, host);
  host.clock.synchronized = sources.kernel.clock_is_synchronized();
  gather_ports(sources, host);
  return host;
}

Host gather_here(const fs::path& root, Seconds watch) {
  if (std::error_code ignored; !fs::is_directory(root / "sys", ignored)) {
    throw InputError{root.string() + " has no sys folder on " + host_name("/") +
                     ". Give --root the folder that holds the host's sys, proc and etc."};
  }
  return gather({root, *running_kernel(), plugin::process_variables(), [&] {
                   std::this_thread::sleep_for(watch);
                   return watch;
                 }});
}

}  // namespace fabscope::doctor
