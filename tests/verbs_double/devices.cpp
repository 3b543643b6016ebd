// The devices, their clock and their memory.
#include <arpa/inet.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "plugin/os/clock.h"
#include "tests/verbs_double/nic.h"

// verbs.h puts inline wrappers in their place.
#undef ibv_query_port
#undef ibv_reg_mr

namespace fabscope::verbs_double {
namespace {

std::array<ibv_device, 32> devices{};

std::string port_file(const ibv_context* context, const std::string& name) {
  std::string line;
  std::getline(std::ifstream{context->device->ibdev_path + ("/ports/1/" + name)}, line);
  return line;
}

int lid_of(const ibv_context* context) { return 7 + index_of(context); }

int query_device_ex(ibv_context* context, const ibv_query_device_ex_input* /*input*/,
                    ibv_device_attr_ex* limits, std::size_t /*bytes*/) {
  const Behaviour& behaviour = nics().state.behaviour;
  *limits = {.orig_attr = {.fw_ver = "28.39.1002",
                           .node_guid = 0xAB00U + static_cast<unsigned>(index_of(context)),
                           .sys_image_guid = 0xAB00,
                           .max_qp = 131072,
                           .max_cqe = 4194303,
                           .phys_port_cnt = 1},
             .completion_timestamp_mask = behaviour.clock_mask,
             .hca_core_clock = behaviour.clock_khz};
  return 0;
}

int query_rt_values(ibv_context* /*context*/, ibv_values_ex* values) {
  const std::int64_t now_ns = monotonic_ns();
  if (values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) return EINVAL;
  if (!nics().state.behaviour.maps_clock) values->comp_mask = 0;
  if (!values->comp_mask) return EOPNOTSUPP;
  values->raw_clock = {0, static_cast<long>(ticks_at(now_ns))};
  return 0;
}

ibv_mr* add_region(ibv_pd* domain, const Registration& wish, std::byte* content, bool on_gpu) {
  if ((wish.access & IBV_ACCESS_REMOTE_WRITE) && !(wish.access & IBV_ACCESS_LOCAL_WRITE)) {
    return refuse<ibv_mr>(EINVAL);
  }
  static std::uint32_t keys = 0;
  const std::uint32_t key = ++keys;
  auto* region =
      new Region{{domain->context, domain, nullptr, wish.bytes, key, key, key}, content, on_gpu};
  nics().regions[key] = region;
  nics().state.registrations[key] = wish;
  return &region->verbs;
}

ibv_mr* add_dma_buf(ibv_pd* domain, std::uint64_t offset, const Registration& wish, int fd,
                    bool by_data_direct) {
  const std::scoped_lock lock{nics().mutex};
  const Behaviour& behaviour = nics().state.behaviour;
  if (!behaviour.has_dma_buf) return refuse<ibv_mr>(EOPNOTSUPP);
  for (const GpuMemory* gpu : nics().gpu_memory) {
    if (gpu->dma_buf != fd) continue;
    if (offset + wish.bytes > gpu->content.size() || offset % 4096 != wish.address % 4096 ||
        by_data_direct == behaviour.data_direct_path.empty()) {
      return refuse<ibv_mr>(EINVAL);
    }
    return add_region(domain, wish, &gpu->content[offset], true);
  }
  return refuse<ibv_mr>(EBADF);
}

}  // namespace

int index_of(const ibv_context* context) {
  return static_cast<int>(context->device - devices.data());
}

bool is_infiniband(const ibv_context* context) {
  return port_file(context, "link_layer") == "InfiniBand";
}

bool leads(const ibv_ah_attr& path, ibv_context* from, ibv_context* to) {
  if (!is_infiniband(from)) return true;
  // A GID's groups of digits: the third is its floating LID, and the fourth its subnet.
  const auto group = [](const ibv_context* context, const char* file, std::size_t index) {
    return std::stoi(port_file(context, file).substr(5 * index, 4), nullptr, 16);
  };
  if (group(from, "gids/0", 3) == group(to, "gids/0", 3)) return path.dlid == lid_of(to);
  return path.is_global && path.dlid == group(to, "gids/1", 2);
}

Nics& nics() {
  static Nics all;
  return all;
}

void insist(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "verbs double: %s\n", rule);
  std::abort();
}

std::uint64_t ticks_at(std::int64_t time_ns) {
  const Behaviour& behaviour = nics().state.behaviour;
  const double s = static_cast<double>(time_ns - nics().start_ns) / 1e9;
  const double own_s = s * (1 + (behaviour.drift_ppm + behaviour.drift_ppm_per_s * s / 2) / 1e6);
  const auto ticks =
      static_cast<std::uint64_t>(own_s * 1e3 * static_cast<double>(behaviour.clock_khz));
  return (behaviour.first_ticks + ticks) & behaviour.clock_mask;
}

State* reset_verbs_double(const Behaviour& behaviour) {
  insist(nics().pairs.empty() && nics().regions.empty(), "a queue pair or a region has leaked");
  nics().start_ns = monotonic_ns();
  nics().events.clear();
  nics().down.clear();
  nics().posted_writes.clear();
  return &(nics().state = {behaviour});
}

void raise_event(int nic, ibv_event_type type) {
  const std::scoped_lock lock{nics().mutex};
  nics().events[nic].push_back({.element = {.port_num = 1}, .event_type = type});
  if (type == IBV_EVENT_PORT_ERR) nics().down.insert(nic);
  if (type == IBV_EVENT_PORT_ACTIVE && nics().down.erase(nic)) end_retries();
}

GpuMemory::GpuMemory(std::size_t bytes) : dma_buf{::memfd_create("gpu", MFD_CLOEXEC)} {
  insist(::ftruncate(dma_buf, static_cast<off_t>(bytes)) == 0, "there is no room for GPU memory");
  const auto map = [&](int rights) {
    return std::span{
        static_cast<std::byte*>(::mmap(nullptr, bytes, rights, MAP_SHARED, dma_buf, 0)), bytes};
  };
  addresses = map(PROT_NONE);
  content = map(PROT_READ | PROT_WRITE);
  nics().gpu_memory.push_back(this);
}

GpuMemory::~GpuMemory() {
  std::erase(nics().gpu_memory, this);
  ::munmap(addresses.data(), addresses.size());
  ::munmap(content.data(), content.size());
  ::close(dma_buf);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the names are verbs.h's own.
extern "C" {

ibv_device** ibv_get_device_list(int* count) {
  static std::array<ibv_device*, devices.size() + 1> list;
  list = {};
  std::filesystem::path sysfs = nics().state.behaviour.sysfs;
  if (const char* path = std::getenv("SYSFS_PATH"); path && sysfs.empty()) sysfs = path;
  const std::set<std::filesystem::path> folders{
      std::filesystem::directory_iterator{sysfs / "class/infiniband"}, {}};
  *count = 0;
  for (const std::filesystem::path& folder : folders) {
    ibv_device& device = devices.at(*count) = {.transport_type = IBV_TRANSPORT_IB};
    folder.filename().string().copy(device.name, sizeof device.name - 1);
    folder.string().copy(device.ibdev_path, sizeof device.ibdev_path - 1);
    list[(*count)++] = &device;
  }
  return list.data();
}

const char* ibv_get_device_name(ibv_device* device) { return device->name; }
void ibv_free_device_list(ibv_device** /*list*/) {}
int ibv_fork_init() { return 0; }

ibv_context* ibv_open_device(ibv_device* device) {
  auto* whole = new verbs_context{};
  whole->sz = sizeof *whole;
  whole->query_device_ex = query_device_ex;
  whole->query_rt_values = query_rt_values;
  whole->create_cq_ex = create_cq_ex;
  ibv_context& context = whole->context;
  context.device = device;
  context.async_fd = -1;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;  // NOLINT(performance-no-int-to-ptr)
  context.ops.poll_cq = poll_cq;
  context.ops.post_send = post_send;
  context.ops.post_recv = post_recv;
  return &context;
}

int ibv_close_device(ibv_context* context) {
  delete verbs_get_ctx(context);
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* limits) {
  ibv_device_attr_ex all{};
  query_device_ex(context, nullptr, &all, sizeof all);
  *limits = all.orig_attr;
  return 0;
}

int ibv_query_port(ibv_context* context, std::uint8_t /*port*/, _compat_ibv_port_attr* old) {
  auto& port = *reinterpret_cast<ibv_port_attr*>(old);
  port.state = port_file(context, "state") == "4: ACTIVE" ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  port.active_mtu = IBV_MTU_4096;
  port.gid_tbl_len = 255;
  port.lid = is_infiniband(context) ? lid_of(context) : 0;
  port.link_layer = is_infiniband(context) ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  return 0;
}

int ibv_query_gid(ibv_context* context, std::uint8_t /*port*/, int index, ibv_gid* gid) {
  *gid = {};
  ::inet_pton(AF_INET6, port_file(context, "gids/" + std::to_string(index)).c_str(), gid);
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const std::scoped_lock lock{nics().mutex};
  auto& events = nics().events[index_of(context)];
  errno = EAGAIN;
  if (events.empty()) return -1;
  *event = events.front();
  events.pop_front();
  return 0;
}

void ibv_ack_async_event(ibv_async_event* /*event*/) {}

const char* ibv_event_type_str(ibv_event_type type) {
  return type == IBV_EVENT_DEVICE_FATAL ? "device fatal" : "another event";
}

const char* ibv_wc_status_str(ibv_wc_status status) {
  return status == IBV_WC_REM_ACCESS_ERR ? "no remote access" : "another status";
}

ibv_pd* ibv_alloc_pd(ibv_context* context) { return new ibv_pd{context}; }

int ibv_dealloc_pd(ibv_pd* domain) {
  delete domain;
  return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* data, std::size_t bytes, std::uint64_t address,
                         unsigned access) {
  const std::scoped_lock lock{nics().mutex};
  auto* const first = static_cast<std::byte*>(data);
  for (const GpuMemory* gpu : nics().gpu_memory) {
    const auto offset = static_cast<std::size_t>(first - gpu->addresses.data());
    if (offset >= gpu->addresses.size()) continue;
    if (!nics().state.behaviour.has_peer_memory) return refuse<ibv_mr>(EFAULT);
    return add_region(domain, {address, bytes, access, false}, &gpu->content[offset], true);
  }
  return add_region(domain, {address, bytes, access, false}, first, false);
}

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* data, std::size_t bytes, int access) {
  insist(!(access & IBV_ACCESS_OPTIONAL_RANGE), "optional access takes ibv_reg_mr_iova2");
  return ibv_reg_mr_iova2(domain, data, bytes, reinterpret_cast<std::uintptr_t>(data), access);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, std::uint64_t offset, std::size_t bytes,
                          std::uint64_t address, int fd, int access) {
  return add_dma_buf(domain, offset, {address, bytes, static_cast<unsigned>(access), true}, fd,
                     false);
}

ibv_mr* mlx5dv_reg_dmabuf_mr(ibv_pd* domain, std::uint64_t offset, std::size_t bytes,
                             std::uint64_t address, int fd, int access, int mlx5_access) {
  return add_dma_buf(domain, offset, {address, bytes, static_cast<unsigned>(access), true}, fd,
                     mlx5_access == 1);
}

int mlx5dv_get_data_direct_sysfs_path(ibv_context* /*context*/, char* path, std::size_t room) {
  const std::string& own = nics().state.behaviour.data_direct_path;
  if (own.empty()) return ENODEV;
  return std::snprintf(path, room, "%s", own.c_str()) < static_cast<int>(room) ? 0 : ENOSPC;
}

int ibv_dereg_mr(ibv_mr* region) {
  const std::scoped_lock lock{nics().mutex};
  nics().state.registrations.erase(region->lkey);
  delete nics().regions.extract(region->lkey).mapped();
  return 0;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace fabscope::verbs_double
