// Loads a net plugin as NCCL would, and sends a word to itself through it. check-portable builds
// it.
#include <dlfcn.h>
#include <gnu/libc-version.h>

#include <cstdio>
#include <cstdlib>

#include "plugin/abi/net.h"

namespace {

namespace abi = fabscope::abi;

void require(abi::Result result) {
  if (result != abi::Result::success) std::abort();
}

}  // namespace

int main(int /*count*/, char** arguments) {
  void* library = ::dlopen(arguments[1], RTLD_NOW);
  if (!library) {
    std::puts(::dlerror());
    return 1;
  }
  const auto& net = *static_cast<abi::NetV9*>(::dlsym(library, "ncclNetPlugin_v9"));
  require(net.init(nullptr));
  std::array<char, abi::handle_bytes> handle{};
  void *listener = nullptr, *sender = nullptr, *receiver = nullptr;
  require(net.listen(0, handle.data(), &listener));
  while (!sender || !receiver) {
    if (!sender) require(net.connect(0, handle.data(), &sender, nullptr));
    if (!receiver) require(net.setup.accept(listener, &receiver, nullptr));
  }

  std::array<char, 6> sent{"hello"}, received{};
  void *from = nullptr, *to = nullptr, *send = nullptr, *receive = nullptr, *data = received.data();
  std::size_t size = sent.size();
  require(net.setup.reg_mr(sender, sent.data(), size, abi::pointer_host, &from));
  require(net.setup.reg_mr(receiver, data, size, abi::pointer_host, &to));
  int tag = 0, has_left = 0, has_arrived = 0;
  while (!has_left || !has_arrived) {
    if (!receive) require(net.post.irecv(receiver, 1, &data, &size, &tag, &to, &receive));
    if (!send) require(net.post.isend(sender, sent.data(), size, tag, from, &send));
    if (send && !has_left) require(net.finish.test(send, &has_left, nullptr));
    if (receive && !has_arrived) require(net.finish.test(receive, &has_arrived, nullptr));
  }
  std::printf("glibc %s: %s\n", ::gnu_get_libc_version(), received.data());
}
