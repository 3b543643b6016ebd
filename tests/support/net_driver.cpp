#include "tests/support/net_driver.h"

#include <dlfcn.h>

#include <cstdarg>
#include <cstdio>
#include <stdexcept>

namespace fabscope::testing {
namespace {

thread_local std::array<char, 1024> warning{};

template <typename Properties>
DeviceFacts read_facts(abi::Result (*call)(int, Properties*), int device) {
  Properties all{};
  NetDriver::require(call(device, &all));
  const auto base = [&] {
    if constexpr (requires { all.base; }) {
      return all.base;
    } else {
      return all;
    }
  }();
  return {base.name,
          base.pointer_kinds,
          base.speed_mbps,
          base.max_comms,
          base.max_recvs,
          base.fused_count,
          base.fused_devices[0],
          base.max_p2p_bytes,
          base.max_collective_bytes};
}

}  // namespace

void* plugin_symbol(const std::string& name) {
  static void* const library = ::dlopen(FABSCOPE_PLUGIN_PATH, RTLD_NOW | RTLD_LOCAL);
  if (!library) throw std::runtime_error{::dlerror()};
  return ::dlsym(library, name.c_str());
}

// NOLINTNEXTLINE(cert-dcl50-cpp): the ABI's logger is variadic.
void keep_warning(abi::LogLevel level, unsigned long /*subsystems*/, const char* /*where*/,
                  int /*line*/, const char* format, ...) {
  if (level != abi::LogLevel::warn) return;
  std::va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(warning.data(), warning.size(), format, arguments);
  va_end(arguments);
}

std::string last_warning() { return warning.data(); }

void NetDriver::require(abi::Result result) {
  if (result != abi::Result::success) throw std::runtime_error{last_warning()};
}

template <typename Table>
void NetDriver::bind(const Table& table, abi::ProfilerCallback profiler) {
  name = table.name;
  setup = table.setup;
  finish = table.finish;
  devices_ = table.devices;
  facts_ = [&table](int device) { return read_facts(table.properties, device); };
  static abi::CommConfig config{-1};
  if constexpr (std::is_same_v<Table, abi::NetV9>) {
    require(table.init(keep_warning));
    listen_ = table.listen;
    connect_ = table.connect;
    post_v9_ = table.post;
  } else if constexpr (std::is_same_v<Table, abi::NetV10>) {
    require(table.init(keep_warning, profiler));
    listen_ = table.listen;
    connect_ = [&table](int device, auto... rest) {
      return table.connect(device, &config, rest...);
    };
    post_ = table.post;
  } else {
    require(table.init(&context_, 1, &config, keep_warning, profiler));
    listen_ = std::bind_front(table.listen, context_);
    connect_ = std::bind_front(table.connect, context_);
    post_ = table.post;
    finalize_ = table.finalize;
  }
}

NetDriver::NetDriver(int version, abi::ProfilerCallback profiler) {
  const void* table = plugin_symbol("ncclNetPlugin_v" + std::to_string(version));
  if (!table) throw std::runtime_error{"the plugin lacks this version"};
  if (version == 9) bind(*static_cast<const abi::NetV9*>(table), profiler);
  if (version == 10) bind(*static_cast<const abi::NetV10*>(table), profiler);
  if (version == 11) bind(*static_cast<const abi::NetV11*>(table), profiler);
  if (version == 12) bind(*static_cast<const abi::NetV12*>(table), profiler);
}

NetDriver::~NetDriver() {
  if (finalize_) finalize_(context_);
}

int NetDriver::devices() const {
  int count = 0;
  require(devices_(&count));
  return count;
}

void* NetDriver::listen(int device, NetHandle& handle) const {
  void* listener = nullptr;
  require(listen_(device, handle.data(), &listener));
  return listener;
}

void* NetDriver::try_connect(int device, NetHandle& handle) const {
  void* comm = nullptr;
  void* offload = nullptr;
  require(connect_(device, handle.data(), &comm, &offload));
  return comm;
}

void* NetDriver::try_accept(void* listener) const {
  void* comm = nullptr;
  void* offload = nullptr;
  require(setup.accept(listener, &comm, &offload));
  return comm;
}

void* NetDriver::register_memory(void* comm, std::span<std::byte> bytes, int kind) const {
  void* memory = nullptr;
  require(setup.reg_mr(comm, bytes.data(), bytes.size(), kind, &memory));
  return memory;
}

void* NetDriver::try_send(void* comm, const Part& part) const {
  void* request = nullptr;
  void* data = part.bytes.data();
  const std::size_t size = part.bytes.size();
  require(post_.isend ? post_.isend(comm, data, size, part.tag, part.memory, part.step, &request)
                      : post_v9_.isend(comm, data, size, part.tag, part.memory, &request));
  return request;
}

void* NetDriver::try_receive(void* comm, std::span<const Part> parts) const {
  constexpr std::size_t maximum = 16;
  std::array<void*, maximum> data{}, memories{}, steps{};
  std::array<std::size_t, maximum> sizes{};
  std::array<int, maximum> tags{};
  int count = 0;
  for (const Part& part : parts) {
    data.at(count) = part.bytes.data();
    sizes[count] = part.bytes.size();
    tags[count] = part.tag;
    memories[count] = part.memory;
    steps[count++] = part.step;
  }
  // NCCL's hint that completion is optional, which a plugin must always overwrite.
  void* request = reinterpret_cast<void*>(1);  // NOLINT(performance-no-int-to-ptr)
  require(post_.irecv ? post_.irecv(comm, count, data.data(), sizes.data(), tags.data(),
                                    memories.data(), steps.data(), &request)
                      : post_v9_.irecv(comm, count, data.data(), sizes.data(), tags.data(),
                                       memories.data(), &request));
  return request;
}

void* NetDriver::flush(void* comm, const Part& part) const {
  void* data = part.bytes.data();
  int size = static_cast<int>(part.bytes.size());
  void* memory = part.memory;
  void* request = nullptr;
  require(finish.iflush(comm, 1, &data, &size, &memory, &request));
  return request;
}

bool NetDriver::test(void* request, int* sizes) const {
  int done = 0;
  require(finish.test(request, &done, sizes));
  return done != 0;
}

}  // namespace fabscope::testing
