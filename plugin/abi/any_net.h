// Calls a net plugin through the newest of the ABI versions 9 to 12 that it has, as NCCL would.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>

#include "plugin/abi/net.h"

namespace fabscope::abi {

class AnyNet {
 public:
  /// `find` looks a symbol up. Empty if it finds none.
  static std::optional<AnyNet> find_in(const std::function<void*(const char*)>& find) {
    if (void* table = find("ncclNetPlugin_v12")) return AnyNet{static_cast<NetV12*>(table)};
    if (void* table = find("ncclNetPlugin_v11")) return AnyNet{static_cast<NetV11*>(table)};
    if (void* table = find("ncclNetPlugin_v10")) return AnyNet{static_cast<NetV10*>(table)};
    if (void* table = find("ncclNetPlugin_v9")) return AnyNet{static_cast<NetV9*>(table)};
    return std::nullopt;
  }

  Result init(Logger logger, ProfilerCallback profiler) {
    return with([&]<typename Table>(Table& table) {
      if constexpr (std::is_same_v<Table, NetV9>) {
        return table.init(logger);
      } else if constexpr (std::is_same_v<Table, NetV10>) {
        return table.init(logger, profiler);
      } else {
        return table.init(&context_, 0, &config_, logger, profiler);
      }
    });
  }

  void finalize() {
    with([&](auto& table) {
      if constexpr (requires { table.finalize; }) table.finalize(context_);
    });
  }

  Result devices(int* count) const {
    return with([&](auto& table) { return table.devices(count); });
  }

  [[nodiscard]] const char* name() const {
    return with([](auto& table) { return table.name; });
  }

  struct Port {
    std::string name;
    std::string pci_path;  ///< Empty for a software device.
    int pointer_kinds;
    int max_recvs;
    bool force_flush;
  };

  Result describe(int device, Port& out) const {
    return with([&](auto& table) { return read_port(table.properties, device, out); });
  }

  Result listen(int device, void* handle, void** listener) const {
    return with([&](auto& table) {
      if constexpr (requires { table.finalize; }) {
        return table.listen(context_, device, handle, listener);
      } else {
        return table.listen(device, handle, listener);
      }
    });
  }

  Result connect(int device, void* handle, void** comm, void** offload) {
    return with([&]<typename Table>(Table& table) {
      if constexpr (std::is_same_v<Table, NetV9>) {
        return table.connect(device, handle, comm, offload);
      } else if constexpr (std::is_same_v<Table, NetV10>) {
        return table.connect(device, &config_, handle, comm, offload);
      } else {
        return table.connect(context_, device, handle, comm, offload);
      }
    });
  }

  Result isend(void* comm, void* data, std::size_t size, int tag, void* memory, void* step,
               void** request) const {
    return with([&]<typename Table>(Table& table) {
      if constexpr (std::is_same_v<Table, NetV9>) {
        return table.post.isend(comm, data, size, tag, memory, request);
      } else {
        return table.post.isend(comm, data, size, tag, memory, step, request);
      }
    });
  }

  Result irecv(void* comm, int count, void** data, std::size_t* sizes, int* tags, void** memories,
               void** steps, void** request) const {
    return with([&]<typename Table>(Table& table) {
      if constexpr (std::is_same_v<Table, NetV9>) {
        return table.post.irecv(comm, count, data, sizes, tags, memories, request);
      } else {
        return table.post.irecv(comm, count, data, sizes, tags, memories, steps, request);
      }
    });
  }

  [[nodiscard]] const AcceptAndRegister& setup() const {
    return *with([](auto& table) { return &table.setup; });
  }
  [[nodiscard]] const FinishAndClose& finish() const {
    return *with([](auto& table) { return &table.finish; });
  }

 private:
  using Tables = std::variant<NetV9*, NetV10*, NetV11*, NetV12*>;

  explicit AnyNet(Tables table) : table_{table} {}

  template <typename Body>
  std::invoke_result_t<Body, NetV12&> with(Body&& body) const {
    return std::visit([&](auto* table) { return body(*table); }, table_);
  }

  template <typename All>
  static Result read_port(Result (*call)(int, All*), int device, Port& out) {
    All all{};
    const Result result = call(device, &all);
    const auto& base = base_of(all);
    out = {base.name ? base.name : "", base.pci_path ? base.pci_path : "", base.pointer_kinds,
           base.max_recvs, base.force_flush != 0};
    return result;
  }

  Tables table_;
  void* context_ = nullptr;
  CommConfig config_{-1};
};

}  // namespace fabscope::abi
