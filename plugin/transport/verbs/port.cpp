#include "plugin/transport/verbs/port.h"

#include <fmt/format.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "plugin/error.h"
#include "plugin/sysfs.h"

namespace fabscope::plugin {
namespace {

namespace fs = std::filesystem;

bool peer_memory_module_loaded() {
  constexpr std::array signs{"/sys/module/nvidia_peermem/version",
                             "/sys/kernel/mm/memory_peers/nv_mem/version",
                             "/sys/kernel/mm/memory_peers/nv_mem_nc/version"};
  return std::ranges::any_of(signs, [](const char* path) { return !read_line(path).empty(); });
}

/// From sysfs's text, such as "400 Gb/sec (4X NDR)". Up to FDR, InfiniBand counts its line code.
std::optional<std::int64_t> line_rate(const std::string& text, bool is_roce) {
  double gbits = std::strtod(text.c_str(), nullptr);
  const auto is = [&](const char* name) { return !is_roce && text.ends_with(name); };
  if (is("SDR)") || is("DDR)") || is("QDR)")) gbits *= 8.0 / 10;
  if (is("FDR)")) gbits *= 64.0 / 66;
  if (gbits <= 0) return std::nullopt;
  return std::llround(gbits * 1e9);
}

Error no_port(const std::string& reason) { return {abi::Result::system_error, reason}; }

}  // namespace

std::vector<std::unique_ptr<Port>> Port::find(const TransportSettings& settings) {
  if (settings.verbs_disabled) throw no_port("NCCL_IB_DISABLE is set.");
  int count = 0;
  const VerbsHandle<ibv_device*> list{verbs().get_device_list(&count)};
  if (!list || count == 0) throw no_port("this host has no RDMA device (see `ibv_devinfo`).");

  std::vector<std::unique_ptr<Port>> ports;
  for (ibv_device* device : std::span{list.get(), static_cast<std::size_t>(count)}) {
    // iWARP has no RDMA WRITE with immediate, and EFA no reliable connections.
    if (device->transport_type != IBV_TRANSPORT_IB) continue;
    const std::shared_ptr<ibv_context> context =
        VerbsHandle<ibv_context>{verbs().open_device(device)};
    ibv_device_attr limits{};
    if (!context || verbs().query_device(context.get(), &limits) != 0) continue;
    for (int index = 1; index <= limits.phys_port_cnt; ++index) {
      const auto number = static_cast<std::uint8_t>(index);
      ibv_port_attr attributes{};
      if (settings.verbs_ports.admits(device->name, number) &&
          verbs().query_port(context.get(), number, &attributes) == 0 &&
          attributes.state == IBV_PORT_ACTIVE) {
        ports.push_back(std::make_unique<Port>(context, number, attributes, settings));
      }
    }
  }
  if (!ports.empty()) return ports;
  throw no_port(settings.verbs_ports.empty()
                    ? "no InfiniBand or RoCE port is active (see `ibv_devinfo`)."
                    : fmt::format("no active port matches NCCL_IB_HCA={} (see `ibv_devinfo`).",
                                  settings.verbs_ports.text()));
}

Port::Port(std::shared_ptr<ibv_context> context, std::uint8_t number,
           const ibv_port_attr& attributes, const TransportSettings& settings)
    : context_{std::move(context)},
      domain_{verbs().alloc_pd(context_.get())},
      number_{number},
      attributes_{attributes} {
  if (!domain_) {
    const int error = errno;
    throw system_error(error, name() + ": cannot allocate a protection domain");
  }
  if (is_roce()) gid_index_ = settings.gid_index >= 0 ? settings.gid_index : find_roce_v2_gid();
  if (verbs().query_gid(context_.get(), number_, gid_index_, &gid_) != 0 ||
      gid_.global.interface_id == 0) {
    throw no_port(fmt::format("{} has no GID at index {}. Correct or unset NCCL_IB_GID_INDEX.",
                              name(), gid_index_));
  }
  device_ = describe();
  device_.force_flush = settings.force_flush;
}

std::string Port::name() const { return fmt::format("{}:{}", context_->device->name, number_); }

/// IPv4 first, then routable IPv6, then link-local. Index 0 if there is no RoCEv2 entry.
int Port::find_roce_v2_gid() const {
  const fs::path types =
      fs::path{context_->device->ibdev_path} / fmt::format("ports/{}/gid_attrs/types", number_);
  std::pair best{0, 0};  // Score and index.
  for (int index = 0; index < std::min(attributes_.gid_tbl_len, 256); ++index) {
    ibv_gid gid{};
    if (read_line(types / fmt::to_string(index)) != "RoCE v2" ||
        verbs().query_gid(context_.get(), number_, index, &gid) != 0) {
      continue;
    }
    const auto address = std::bit_cast<in6_addr>(gid);
    const int score = IN6_IS_ADDR_V4MAPPED(&address) ? 3 : IN6_IS_ADDR_LINKLOCAL(&address) ? 1 : 2;
    if (score > best.first) best = {score, index};
    if (score == 3) break;
  }
  return best.second;
}

/// A driver that can register a DMA-BUF objects to the descriptor, not to the call.
bool Port::takes_dma_buf() const {
  if (!verbs().register_dma_buf) return false;
  const VerbsHandle<ibv_mr> region{verbs().register_dma_buf(domain_.get(), 0, 0, 0, -1, 0)};
  return errno != EOPNOTSUPP && errno != EPROTONOSUPPORT;
}

Device Port::describe() const {
  const fs::path sysfs = context_->device->ibdev_path;
  ibv_device_attr limits{};
  verbs().query_device(context_.get(), &limits);

  Device device;
  device.name = context_->device->name;
  device.firmware = limits.fw_ver;
  // NCCL takes equal GUIDs and port numbers for one port. A card's functions share the system
  // image's GUID and each has a port 1, so it must be the function's own.
  device.guid = limits.node_guid;
  device.port = number_;
  device.mtu = 128 << attributes_.active_mtu;
  device.max_connections = limits.max_qp;
  // Soft-RoCE names the interface that it runs on, and has no speed or DMA of its own.
  if (!read_line(sysfs / "parent").empty()) {
    device.driver = "rxe";
    return device;
  }
  device.pci_path = resolve(sysfs / "device");
  device.driver = resolve(sysfs / "device/driver").filename();
  device.line_rate_bits_per_s =
      line_rate(read_line(sysfs / fmt::format("ports/{}/rate", number_)), is_roce());
  device.peer_memory = peer_memory_module_loaded();
  device.dma_buf = takes_dma_buf();
  return device;
}

std::shared_ptr<ibv_mr> Port::register_memory(const MemoryRange& range, int access) {
  const std::scoped_lock lock{regions_mutex_};
  std::erase_if(regions_, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<ibv_mr>& cached = regions_[{range.data, range.bytes, access}];
  if (auto region = cached.lock()) return region;

  const bool as_dma_buf = range.dma_buf_fd >= 0;
  VerbsHandle<ibv_mr> made;
  errno = EOPNOTSUPP;
  if (!as_dma_buf) {
    made.reset(verbs().register_memory(domain_.get(), range.data, range.bytes, access));
  } else if (verbs().register_dma_buf) {
    // The buffer's own address serves as its I/O address, so work requests need no translation.
    made.reset(verbs().register_dma_buf(domain_.get(), range.dma_buf_offset, range.bytes,
                                        reinterpret_cast<std::uintptr_t>(range.data),
                                        range.dma_buf_fd, access));
  }
  if (!made) {
    const int error = errno;
    const char* fix = "Check `ulimit -l` inside the job; set it to unlimited.";
    if (range.on_gpu) {
      fix = as_dma_buf ? "Set NCCL_DMABUF_ENABLE=0 to use peer memory instead."
                       : "Load nvidia-peermem, or set NCCL_NET_GDR_LEVEL=LOC to stage on the host.";
    }
    throw system_error(error,
                       fmt::format("{}: cannot register {} bytes of {} memory", name(), range.bytes,
                                   range.on_gpu ? "GPU" : "host"),
                       fix);
  }
  std::shared_ptr<ibv_mr> region = std::move(made);
  cached = region;
  return region;
}

}  // namespace fabscope::plugin
