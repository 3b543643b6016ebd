// NCCL's net ABI: one implementation, and a thin table for each version.
#include "plugin/net_calls.h"

#include <fmt/format.h>

#include <map>

#include "plugin/attribution.h"
#include "plugin/comm.h"
#include "plugin/environment.h"
#include "plugin/error.h"
#include "plugin/host_program.h"
#include "plugin/process.h"
#include "plugin/protocols.h"
#include "plugin/record/process_gauges.h"

namespace fabscope::plugin {
namespace {

using abi::CommConfig;
using abi::Result;

static_assert(sizeof(Handle) == abi::handle_bytes && max_receives == abi::max_requests);

/// NCCL's guess for a link of unknown speed. It steers NCCL's tuning and is never reported.
constexpr int assumed_speed_mbps = 10'000;

/// Connections being made, by their handle, which NCCL passes to `connect` again unchanged.
struct Dialing {
  std::mutex mutex;
  std::map<Handle, std::unique_ptr<Dialer>> dialers;
};

Dialing& dialing() {
  static auto* const state = new Dialing;
  return *state;
}

const Device& device_at(int index) {
  const auto& devices = transport().devices();
  if (index >= 0 && index < std::ssize(devices)) return devices[index];
  throw Error{abi::Result::invalid_argument,
              fmt::format("there is no device {}, only {}", index, devices.size())};
}

/// Null if this process is not recorded.
Recorder* recorder_for(const Connection& connection) {
  Recording* active = recording();
  if (!active) return nullptr;
  const int index = connection.facts().device;
  guarded("sample", [&] { active->sampler.watch(index, device_at(index)); });
  return active->settings.transfers ? &active->recorder : nullptr;
}

Message message(void* data, std::size_t size, int tag, void* memory, void* step = nullptr) {
  if (size > max_message_bytes) {
    throw Error{
        Result::invalid_argument,
        fmt::format("a transfer of {} bytes is over the limit of {}", size, max_message_bytes)};
  }
  return {static_cast<std::byte*>(data), static_cast<std::uint32_t>(size), tag,
          static_cast<Memory*>(memory), step};
}

std::size_t group_size(int count) {
  if (count >= 1 && count <= max_group) return static_cast<std::size_t>(count);
  throw Error{Result::invalid_argument,
              fmt::format("a receive has {} buffers, but must have 1 to {}", count, max_group)};
}

Result init_in(int version, abi::Logger logger, abi::ProfilerCallback profiler) noexcept {
  meet_nccl(logger);
  set_profiler_callback(profiler, version);
  return guarded("init", [] {
    transport();
    note_net_in_use();
  });
}

Result init_v9(abi::Logger logger) noexcept { return init_in(9, logger, nullptr); }

Result init_v10(abi::Logger logger, abi::ProfilerCallback profiler) noexcept {
  return init_in(10, logger, profiler);
}

Result init(void** context, std::uint64_t /*communicator*/, CommConfig* config, abi::Logger logger,
            abi::ProfilerCallback profiler) noexcept {
  *context = nullptr;  // Some releases call `finalize` after a failed `init`.
  const Result result = init_in(11, logger, profiler);
  if (result != Result::success) return result;
  return guarded("init", [&] { *context = new CommConfig{config ? *config : CommConfig{-1}}; });
}

Result finalize(void* context) noexcept {
  delete static_cast<CommConfig*>(context);
  return Result::success;
}

Result set_attributes(void* /*context*/, void* /*attributes*/) noexcept { return Result::success; }

Result devices(int* count) noexcept {
  return guarded("devices", [&] { *count = static_cast<int>(transport().devices().size()); });
}

template <std::size_t MaxFused>
Result properties(int index, abi::Properties<MaxFused>* out) noexcept {
  return guarded("getProperties", [&] {
    const Device& device = device_at(index);
    const auto rate = device.line_rate_bits_per_s;
    *out = {.name = device.name.c_str(),
            .pci_path = device.pci_path.empty() ? nullptr : device.pci_path.c_str(),
            .guid = device.guid,
            .pointer_kinds = abi::pointer_host | (device.peer_memory ? abi::pointer_cuda : 0) |
                             (device.dma_buf ? abi::pointer_dma_buf : 0),
            .registration_is_global = 0,
            .force_flush = device.force_flush,
            .speed_mbps = rate ? static_cast<int>(*rate / 1'000'000) : assumed_speed_mbps,
            .port = device.port,
            .latency_us = 0,
            .max_comms = device.max_connections,
            .max_recvs = max_group,
            .offload_type = 0,
            .offload_version = 0,
            .fused_count = 1,
            .fused_devices = {index},
            .max_p2p_bytes = max_message_bytes,
            .max_collective_bytes = max_message_bytes};
  });
}

Result properties_v11(int index, abi::PropertiesV11* out) noexcept {
  out->max_multi_request = 1;
  return properties(index, &out->base);
}

Result properties_v12(int index, abi::PropertiesV12* out) noexcept {
  out->max_multi_request = 1;
  out->rail = out->plane = -1;
  return properties(index, &out->base);
}

/// Not in `init`: a job that stays on NVLink is safe, and NCCL would go on to its own sockets.
void require_safe_protocols() {
  if (nccl_version() == 0 || std::string_view{transport().name()} != "tcp") return;
  if (const auto why = why_not_over_tcp(Environment{}.text("NCCL_PROTO"))) {
    throw Error{Result::invalid_usage, *why};
  }
}

Result listen_v9(int device, void* handle, void** listener) noexcept {
  *listener = nullptr;
  return guarded("listen", [&] {
    device_at(device);
    require_safe_protocols();
    *listener = transport().listen(device, world_rank(), *static_cast<Handle*>(handle)).release();
  });
}

Result listen(void* /*context*/, int device, void* handle, void** listener) noexcept {
  return listen_v9(device, handle, listener);
}

Result connect_v10(int device, CommConfig* config, void* handle_bytes, void** comm,
                   void** /*offload*/) noexcept {
  *comm = nullptr;
  return guarded("connect", [&] {
    device_at(device);
    const Handle& handle = *static_cast<Handle*>(handle_bytes);
    // Taken out while it is polled, so that a failure drops it and other threads need not wait.
    std::unique_lock lock{dialing().mutex};
    auto entry = dialing().dialers.extract(handle);
    lock.unlock();
    auto dialer =
        entry ? std::move(entry.mapped())
              : transport().dial(device, world_rank(), handle, config ? config->traffic_class : -1);
    if (auto sender = dialer->poll()) {
      Recorder* recorder = recorder_for(*sender);
      *comm = static_cast<Comm*>(new SendComm{std::move(sender), recorder});
      return;
    }
    lock.lock();
    dialing().dialers.emplace(handle, std::move(dialer));
  });
}

Result connect_v9(int device, void* handle, void** comm, void** offload) noexcept {
  return connect_v10(device, nullptr, handle, comm, offload);
}

Result connect(void* context, int device, void* handle, void** comm, void** offload) noexcept {
  return connect_v10(device, static_cast<CommConfig*>(context), handle, comm, offload);
}

Result accept(void* listener, void** comm, void** /*offload*/) noexcept {
  *comm = nullptr;
  return guarded("accept", [&] {
    if (auto receiver = static_cast<Listener*>(listener)->poll()) {
      Recorder* recorder = recorder_for(*receiver);
      *comm = static_cast<Comm*>(new ReceiveComm{std::move(receiver), recorder});
    }
  });
}

Result reg_mr_dma_buf(void* comm, void* data, std::size_t size, int kind, std::uint64_t offset,
                      int fd, void** memory) noexcept {
  *memory = nullptr;
  return guarded("regMr", [&] {
    const MemoryRange range{static_cast<std::byte*>(data), size, kind != abi::pointer_host, fd,
                            offset};
    *memory = static_cast<Comm*>(comm)->register_memory(range).release();
    count_registrations(1);
  });
}

Result reg_mr(void* comm, void* data, std::size_t size, int kind, void** memory) noexcept {
  return reg_mr_dma_buf(comm, data, size, kind, 0, -1, memory);
}

Result dereg_mr(void* /*comm*/, void* memory) noexcept {
  if (memory) count_registrations(-1);
  delete static_cast<Memory*>(memory);
  return Result::success;
}

Result isend(void* comm, void* data, std::size_t size, int tag, void* memory, void* step,
             void** request) noexcept {
  *request = nullptr;
  return guarded("isend", [&] {
    *request = static_cast<SendComm*>(static_cast<Comm*>(comm))
                   ->send(message(data, size, tag, memory, step));
  });
}

Result isend_v9(void* comm, void* data, std::size_t size, int tag, void* memory,
                void** request) noexcept {
  return isend(comm, data, size, tag, memory, nullptr, request);
}

ReceiveComm& receiving(void* comm) { return *static_cast<ReceiveComm*>(static_cast<Comm*>(comm)); }

Result irecv(void* comm, int count, void** data, std::size_t* sizes, int* tags, void** memories,
             void** steps, void** request) noexcept {
  *request = nullptr;  // It may arrive holding NCCL's hint that completion is optional.
  return guarded("irecv", [&] {
    std::array<Message, max_group> messages;
    const std::size_t size = group_size(count);
    for (std::size_t i = 0; i < size; ++i) {
      // A capacity may be larger than any message.
      messages[i] = message(data[i], std::min<std::size_t>(sizes[i], max_message_bytes), tags[i],
                            memories[i], steps ? steps[i] : nullptr);
    }
    *request = receiving(comm).receive({messages.data(), size});
  });
}

Result irecv_v9(void* comm, int count, void** data, std::size_t* sizes, int* tags, void** memories,
                void** request) noexcept {
  return irecv(comm, count, data, sizes, tags, memories, nullptr, request);
}

Result iflush(void* comm, int count, void** data, int* sizes, void** memories,
              void** request) noexcept {
  *request = nullptr;
  return guarded("iflush", [&] {
    std::array<Message, max_group> messages;
    const std::size_t size = group_size(count);
    for (std::size_t i = 0; i < size; ++i) {
      messages[i] = message(data[i], static_cast<std::size_t>(sizes[i]), 0, memories[i]);
    }
    *request = receiving(comm).flush({messages.data(), size});
  });
}

Result test(void* handle, int* done, int* sizes) noexcept {
  *done = 0;
  return guarded("test", [&] {
    Request& request = *static_cast<Request*>(handle);
    *done = request.comm->test(request, sizes);
  });
}

Result close_comm(void* comm) noexcept {
  delete static_cast<Comm*>(comm);
  return Result::success;
}

Result close_listen(void* listener) noexcept {
  delete static_cast<Listener*>(listener);
  return Result::success;
}

}  // namespace

constexpr abi::AcceptAndRegister net_setup{accept, reg_mr, reg_mr_dma_buf, dereg_mr};
constexpr abi::PostV9 net_post_v9{isend_v9, irecv_v9};
constexpr abi::PostV10 net_post{isend, irecv};
constexpr abi::FinishAndClose net_finish{iflush, test, close_comm, close_comm, close_listen, {}};

void* own_net_table(int version) {
  constexpr const char* name = "fabscope";
  // Not const: NCCL may write to a plugin's table.
  static abi::NetV9 v9{name,       init_v9,   devices,     properties<4>, listen_v9,
                       connect_v9, net_setup, net_post_v9, net_finish};
  static abi::NetV10 v10{name,        init_v10,  devices,  properties<4>, listen_v9,
                         connect_v10, net_setup, net_post, net_finish};
  static abi::NetV11 v11{name,      init,     devices,    properties_v11, listen,        connect,
                         net_setup, net_post, net_finish, finalize,       set_attributes};
  static abi::NetV12 v12{name,      init,     devices,    properties_v12, listen,        connect,
                         net_setup, net_post, net_finish, finalize,       set_attributes};
  const std::array<void*, 4> tables{&v9, &v10, &v11, &v12};
  return version >= 9 && version <= 12 ? tables[version - 9] : nullptr;
}

}  // namespace fabscope::plugin
