// NCCL's net ABI, v9 (NCCL 2.24) to v12 (2.30 on). Runs of members that several versions share
// are nested structs, which leaves the layout as it is.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "plugin/abi/common.h"

namespace fabscope::abi {

inline constexpr std::size_t handle_bytes = 128;
/// Open requests per receiving comm. A sending comm allows this many times `max_recvs`.
inline constexpr int max_requests = 32;

/// Bits of `Properties::pointer_kinds`, and the `kind` of a registration.
inline constexpr int pointer_host = 1;
inline constexpr int pointer_cuda = 2;
inline constexpr int pointer_dma_buf = 4;

enum class NetEvent : int { start = 0, stop = 1 };

/// Raises a profiler event below the proxy step that `parent` stands for.
using ProfilerCallback = Result (*)(void** event, NetEvent what, void* parent,
                                    std::int64_t plugin_id, void* data);

struct CommConfig {
  int traffic_class;  ///< -1 if the application chose none.
};

template <std::size_t MaxFused>
struct Properties {
  const char* name;
  const char* pci_path;
  std::uint64_t guid;
  int pointer_kinds;
  int registration_is_global;
  int force_flush;
  int speed_mbps;
  int port;
  float latency_us;
  int max_comms;
  int max_recvs;
  int offload_type;
  int offload_version;
  int fused_count;
  std::array<int, MaxFused> fused_devices;
  std::size_t max_p2p_bytes;
  std::size_t max_collective_bytes;
};

using PropertiesV9 = Properties<4>;  ///< Also v10.

struct PropertiesV11 {
  Properties<4> base;
  int max_multi_request;
};

struct PropertiesV12 {
  Properties<8> base;
  int max_multi_request;
  std::int16_t rail;
  std::int16_t plane;
};

/// The properties that all versions have.
template <typename Properties>
auto& base_of(Properties& properties) {
  if constexpr (requires { properties.base; }) {
    return properties.base;
  } else {
    return properties;
  }
}

struct AcceptAndRegister {
  Result (*accept)(void* listener, void** comm, void** offload);
  Result (*reg_mr)(void* comm, void* data, std::size_t size, int kind, void** memory);
  Result (*reg_mr_dma_buf)(void* comm, void* data, std::size_t size, int kind, std::uint64_t offset,
                           int fd, void** memory);
  Result (*dereg_mr)(void* comm, void* memory);
};

struct PostV9 {
  Result (*isend)(void* comm, void* data, std::size_t size, int tag, void* memory, void** request);
  Result (*irecv)(void* comm, int count, void** data, std::size_t* sizes, int* tags,
                  void** memories, void** request);
};

struct PostV10 {
  Result (*isend)(void* comm, void* data, std::size_t size, int tag, void* memory, void* step,
                  void** request);
  Result (*irecv)(void* comm, int count, void** data, std::size_t* sizes, int* tags,
                  void** memories, void** steps, void** request);
};

struct FinishAndClose {
  Result (*iflush)(void* comm, int count, void** data, int* sizes, void** memories, void** request);
  Result (*test)(void* request, int* done, int* sizes);
  Result (*close_send)(void* comm);
  Result (*close_recv)(void* comm);
  Result (*close_listen)(void* listener);
  /// Device offload and NIC fusion, which NCCL does without when these are null.
  std::array<void*, 3> optional;
};

struct NetV9 {
  const char* name;
  Result (*init)(Logger logger);
  Result (*devices)(int* count);
  Result (*properties)(int device, PropertiesV9* properties);
  Result (*listen)(int device, void* handle, void** listener);
  Result (*connect)(int device, void* handle, void** comm, void** offload);
  AcceptAndRegister setup;
  PostV9 post;
  FinishAndClose finish;
};

struct NetV10 {
  const char* name;
  Result (*init)(Logger logger, ProfilerCallback profiler);
  Result (*devices)(int* count);
  Result (*properties)(int device, PropertiesV9* properties);
  Result (*listen)(int device, void* handle, void** listener);
  Result (*connect)(int device, CommConfig* config, void* handle, void** comm, void** offload);
  AcceptAndRegister setup;
  PostV10 post;
  FinishAndClose finish;
};

/// From v11 on, each communicator has a context of its own.
template <typename DeviceProperties>
struct NetWithContext {
  const char* name;
  Result (*init)(void** context, std::uint64_t communicator, CommConfig* config, Logger logger,
                 ProfilerCallback profiler);
  Result (*devices)(int* count);
  Result (*properties)(int device, DeviceProperties* properties);
  Result (*listen)(void* context, int device, void* handle, void** listener);
  Result (*connect)(void* context, int device, void* handle, void** comm, void** offload);
  AcceptAndRegister setup;
  PostV10 post;
  FinishAndClose finish;
  Result (*finalize)(void* context);
  Result (*set_attributes)(void* context, void* attributes);
};

using NetV11 = NetWithContext<PropertiesV11>;
using NetV12 = NetWithContext<PropertiesV12>;

// The sizes of NCCL's own structs on 64-bit Linux.
static_assert(sizeof(PropertiesV9) == 104 && offsetof(PropertiesV9, max_p2p_bytes) == 88);
static_assert(sizeof(PropertiesV11) == 112 && offsetof(PropertiesV11, max_multi_request) == 104);
static_assert(sizeof(PropertiesV12) == 128 && offsetof(PropertiesV12, rail) == 124);
static_assert(sizeof(NetV9) == 160 && sizeof(NetV10) == 160 && sizeof(NetV12) == 176);

}  // namespace fabscope::abi
