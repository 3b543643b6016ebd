// fabscope-bench-transfers: both ends of a connection on the verbs double, in one thread, through
// NCCL's net ABI. It is for callgrind, which counts `counted_transfers`.
// usage: fabscope-bench-transfers nccl|PLUGIN roce|infiniband BYTES OPEN_AT_ONCE TRANSFERS
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdarg>
#include <cstring>
#include <numeric>

#include "tests/bench/nccl_net.h"
#include "tests/support/dgx_tree.h"
#include "tests/verbs_double/double.h"

namespace fabscope::bench {
namespace {

void require(abi::Result result) {
  if (result != abi::Result::success) throw std::runtime_error{"a call of the net ABI failed"};
}

// NOLINTNEXTLINE(cert-dcl50-cpp): the ABI's logger is variadic.
void print_warning(abi::LogLevel level, unsigned long /*subsystems*/, const char* /*where*/,
                   int /*line*/, const char* format, ...) {
  if (level != abi::LogLevel::warn) return;
  std::va_list arguments;
  va_start(arguments, format);
  std::vfprintf(stderr, format, arguments);
  va_end(arguments);
}

struct End {
  std::vector<char> buffer;
  void* comm = nullptr;
  void* memory = nullptr;
};

void carry(const abi::AnyNet& net, End& sender, End& receiver, std::size_t open, int transfers) {
  std::array<void*, 2 * abi::max_requests> requests{};
  void *step = nullptr, *room = receiver.buffer.data();
  std::size_t bytes = sender.buffer.size();
  int tag = 0, size = 0;
  const auto test = net.finish().test;
  for (int left = transfers; left > 0; left -= static_cast<int>(open)) {
    for (std::size_t i = 0; i < open; ++i) {
      for (requests[i] = nullptr; !requests[i];) {
        require(net.irecv(receiver.comm, 1, &room, &bytes, &tag, &receiver.memory, &step,
                          &requests[i]));
      }
    }
    for (std::size_t i = open; i < 2 * open; ++i) {
      for (requests[i] = nullptr; !requests[i];) {
        require(net.isend(sender.comm, sender.buffer.data(), bytes, tag, sender.memory, step,
                          &requests[i]));
      }
    }
    for (std::size_t i = 0; i < 2 * open; ++i) {
      for (int done = 0; !done;) require(test(requests[i], &done, &size));
    }
  }
}

extern "C" [[gnu::noinline]] void counted_transfers(const abi::AnyNet& net, End& sender,
                                                    End& receiver, std::size_t open,
                                                    int transfers) {
  carry(net, sender, receiver, open, transfers);
}

abi::AnyNet load(const std::string& carrier) {
  if (carrier == "nccl") return nccl_net(true);
  void* plugin = ::dlopen(carrier.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!plugin) throw std::runtime_error{::dlerror()};
  return abi::AnyNet::find_in([&](const char* name) { return ::dlsym(plugin, name); }).value();
}

void run(const std::vector<std::string>& arguments) {
  const testing::DgxTree tree{{.is_roce = arguments.at(1) == "roce"}};
  // Its name is that of the real library, so NCCL finds it already loaded.
  void* verbs = ::dlopen(FABSCOPE_VERBS_DOUBLE, RTLD_NOW | RTLD_LOCAL);
  reinterpret_cast<decltype(&verbs_double::reset_verbs_double)>(
      ::dlsym(verbs, "reset_verbs_double"))({.sysfs = tree.sysfs(), .acknowledgement_ns = 0});
  ::setenv("SYSFS_PATH", tree.sysfs().c_str(), 1);
  ::setenv("NCCL_IBVERBS_LIB", FABSCOPE_VERBS_DOUBLE, 1);
  ::setenv("NCCL_IB_HCA", "=mlx5_0,mlx5_3", 1);
  ::setenv("NCCL_IB_GID_INDEX", "3", 1);
  ::setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  ::setenv("FABSCOPE_TRANSPORT", "verbs", 1);
  ::unsetenv("FABSCOPE_OUT");
  abi::AnyNet net = load(arguments.at(0));
  require(net.init(print_warning, nullptr));

  const std::size_t bytes = std::stoul(arguments.at(2));
  End sender{std::vector<char>(bytes)}, receiver{std::vector<char>(bytes)};
  std::array<std::byte, abi::handle_bytes> handle{};
  void *listener = nullptr, *offload = nullptr;
  require(net.listen(1, handle.data(), &listener));
  while (!sender.comm || !receiver.comm) {
    if (!sender.comm) require(net.connect(0, handle.data(), &sender.comm, &offload));
    if (!receiver.comm) require(net.setup().accept(listener, &receiver.comm, &offload));
  }
  for (End* end : {&sender, &receiver}) {
    require(
        net.setup().reg_mr(end->comm, end->buffer.data(), bytes, abi::pointer_host, &end->memory));
  }
  const std::size_t open = std::min<std::size_t>(std::stoul(arguments.at(3)), abi::max_requests);
  carry(net, sender, receiver, open, 256);  // Symbols are bound on first use.
  std::iota(sender.buffer.begin(), sender.buffer.end(), 1);
  counted_transfers(net, sender, receiver, open, std::stoi(arguments.at(4)));
  if (sender.buffer != receiver.buffer) throw std::runtime_error{"the data has not arrived"};
}

}  // namespace
}  // namespace fabscope::bench

int main(int argc, char** argv) try {
  fabscope::bench::run({argv + 1, argv + argc});
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "fabscope-bench-transfers: %s\n", error.what());
  return 1;
}
