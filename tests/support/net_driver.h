// Drives the built plugin through any version of the net ABI, as NCCL would.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "plugin/abi/net.h"

namespace fabscope::testing {

/// A symbol of the built plugin, which is loaded on first use; null if it is not exported.
void* plugin_symbol(const std::string& name);

/// The logger that the drivers give the plugin.
void keep_warning(abi::LogLevel level, unsigned long subsystems, const char* where, int line,
                  const char* format, ...);

/// What the plugin last logged as a warning on this thread.
std::string last_warning();

using NetHandle = std::array<std::byte, abi::handle_bytes>;

/// The properties that all versions have.
struct DeviceFacts {
  std::string name;
  int pointer_kinds, speed_mbps, max_comms, max_recvs, fused_count, first_fused;
  std::size_t max_p2p_bytes, max_collective_bytes;
};

struct Part {
  std::span<std::byte> bytes;
  int tag = 0;
  void* memory = nullptr;
  void* step = nullptr;
};

/// Methods throw std::runtime_error, with the plugin's warning, when a call fails.
class NetDriver {
 public:
  explicit NetDriver(int version, abi::ProfilerCallback profiler = nullptr);
  NetDriver(const NetDriver&) = delete;
  NetDriver& operator=(const NetDriver&) = delete;
  ~NetDriver();

  [[nodiscard]] int devices() const;
  [[nodiscard]] DeviceFacts facts(int device) const { return facts_(device); }

  void* listen(int device, NetHandle& handle) const;
  /// Both are null until the connection stands.
  void* try_connect(int device, NetHandle& handle) const;
  void* try_accept(void* listener) const;

  void* register_memory(void* comm, std::span<std::byte> bytes, int kind = abi::pointer_host) const;
  /// All three are null for "ask again", or for a flush "done".
  void* try_send(void* comm, const Part& part) const;
  void* try_receive(void* comm, std::span<const Part> parts) const;
  void* flush(void* comm, const Part& part) const;
  bool test(void* request, int* sizes = nullptr) const;

  static void require(abi::Result result);

  abi::AcceptAndRegister setup{};
  abi::FinishAndClose finish{};
  std::string name;

 private:
  template <typename Table>
  void bind(const Table& table, abi::ProfilerCallback profiler);

  void* context_ = nullptr;
  abi::Result (*devices_)(int*) = nullptr;
  abi::Result (*finalize_)(void*) = nullptr;
  abi::PostV9 post_v9_{};
  abi::PostV10 post_{};
  std::function<DeviceFacts(int)> facts_;
  std::function<abi::Result(int, void*, void**)> listen_;
  std::function<abi::Result(int, void*, void**, void**)> connect_;
};

}  // namespace fabscope::testing
