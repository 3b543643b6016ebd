#include "plugin/transport/verbs/regions.h"

#include <fmt/format.h>

#include <climits>

#include "plugin/error.h"

namespace fabscope::plugin {

Regions::Regions(ibv_context* context, std::string port_name, const VerbsSettings& settings)
    : domain_{verbs().alloc_pd(context)},
      port_name_{std::move(port_name)},
      relaxed_{settings.relaxed_ordering > 0 && verbs().register_with_options} {
  if (!domain_) {
    const int error = errno;
    throw system_error(error, port_name_ + ": cannot allocate a protection domain");
  }
  if (settings.relaxed_ordering == 1 && !relaxed_) {
    throw Error{abi::Result::invalid_usage,
                "NCCL_IB_PCI_RELAXED_ORDERING=1 takes rdma-core 28 or later. Upgrade or unset it."};
  }
  std::array<char, PATH_MAX> path{};
  if (settings.data_direct && verbs().data_direct_path && takes_dma_buf() &&
      verbs().data_direct_path(context, path.data(), path.size() - 1) == 0) {
    data_direct_path_ = path.data();
  }
}

/// A driver that can register a DMA-BUF objects to the descriptor, not to the call.
bool Regions::takes_dma_buf() const {
  if (!verbs().register_dma_buf) return false;
  const VerbsHandle<ibv_mr> region{verbs().register_dma_buf(domain(), 0, 0, 0, -1, 0)};
  return errno != EOPNOTSUPP && errno != EPROTONOSUPPORT;
}

Region Regions::for_data(const MemoryRange& range, int access) {
  const std::scoped_lock lock{mutex_};
  std::erase_if(entries_, [](const Entry& entry) { return entry.region.expired(); });
  for (const Entry& entry : entries_) {
    const MemoryRange& known = entry.range;
    if (entry.access != access || known.on_gpu != range.on_gpu ||
        (known.dma_buf_fd < 0) != (range.dma_buf_fd < 0) || known.data > range.data ||
        known.data + known.bytes < range.data + range.bytes) {
      continue;
    }
    if (Region region = entry.region.lock()) return region;
  }
  Region region = make(range, access | (relaxed_ ? IBV_ACCESS_RELAXED_ORDERING : 0));
  entries_.push_back({range, access, region});
  return region;
}

Region Regions::for_control(std::span<std::byte> bytes, int access) {
  return make({bytes.data(), bytes.size(), false, -1, 0}, access);
}

Region Regions::make(const MemoryRange& range, int access) const {
  const bool as_dma_buf = range.dma_buf_fd >= 0;
  // The buffer's own address serves as its I/O address, so work requests need no translation.
  const auto address = reinterpret_cast<std::uintptr_t>(range.data);
  VerbsHandle<ibv_mr> made;
  errno = EOPNOTSUPP;
  if (as_dma_buf && !data_direct_path_.empty()) {
    constexpr int by_data_direct = 1;
    made.reset(verbs().register_mlx5_dma_buf(domain(), range.dma_buf_offset, range.bytes, address,
                                             range.dma_buf_fd, access, by_data_direct));
  } else if (as_dma_buf && verbs().register_dma_buf) {
    made.reset(verbs().register_dma_buf(domain(), range.dma_buf_offset, range.bytes, address,
                                        range.dma_buf_fd, access));
  } else if (!as_dma_buf && (access & IBV_ACCESS_RELAXED_ORDERING)) {
    made.reset(verbs().register_with_options(domain(), range.data, range.bytes, address, access));
  } else if (!as_dma_buf) {
    made.reset(verbs().register_memory(domain(), range.data, range.bytes, access));
  }
  if (made) return made;

  const int error = errno;
  const char* fix = "Check `ulimit -l` inside the job; set it to unlimited.";
  if (range.on_gpu) {
    fix = as_dma_buf ? "Set NCCL_DMABUF_ENABLE=0 to use peer memory instead."
                     : "Load nvidia-peermem, or set NCCL_NET_GDR_LEVEL=LOC to stage on the host.";
  }
  throw system_error(error,
                     fmt::format("{}: cannot register {} bytes of {} memory", port_name_,
                                 range.bytes, range.on_gpu ? "GPU" : "host"),
                     fix);
}

}  // namespace fabscope::plugin
