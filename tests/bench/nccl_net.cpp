#include "tests/bench/nccl_net.h"

#include <dlfcn.h>

#include <stdexcept>

#include "tests/cuda_double/symbols.h"

namespace fabscope::bench {
namespace {

#ifdef FABSCOPE_NCCL_LIBRARY
constexpr std::string_view nccl_path = FABSCOPE_NCCL_LIBRARY;
#else
constexpr std::string_view nccl_path;
#endif

/// The socket transport asks CUDA for the current GPU, and for nothing else.
int first_gpu(int* device) { return *device = 0; }

}  // namespace

bool has_nccl_net() { return !nccl_path.empty(); }

abi::AnyNet nccl_net(bool verbs) {
  void* const library = ::dlopen(std::string{nccl_path}.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* table = nullptr;
  for (const cuda_double::Symbol& symbol : cuda_double::symbols_of(library)) {
    if (symbol.name == (verbs ? "ncclNetIb" : "ncclNetSocket")) table = symbol.address;
    if (symbol.name == "cudaGetDevice" && !verbs) {
      cuda_double::divert(symbol, reinterpret_cast<void*>(first_gpu));
    }
  }
  int release = 0;
  reinterpret_cast<int (*)(int*)>(::dlsym(library, "ncclGetVersion"))(&release);
  // The net ABI has gone up with every second release, from v9 in 2.24.
  const std::string own = "ncclNetPlugin_v" + std::to_string(std::min(12, release / 200 - 103));
  const auto net =
      abi::AnyNet::find_in([&](const char* name) { return name == own ? table : nullptr; });
  if (net) return *net;
  throw std::runtime_error{std::string{nccl_path} + " is stripped, or older than 2.24."};
}

}  // namespace fabscope::bench
