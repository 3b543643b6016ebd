#include <dlfcn.h>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <cstdlib>

#include "tests/cuda_double/double.h"
#include "tests/cuda_double/machine.h"
#include "tests/cuda_double/releases.h"

namespace fabscope::cuda_double {
namespace {

cudaError_t missing(const char* name) {
  std::fprintf(stderr, "CUDA double: there is no %s\n", name);
  return cudaErrorNotSupported;
}

/// The major version of the CUDA runtime among these symbols, by the names that only it has.
int cuda_of(std::span<const Symbol> symbols) {
  const auto has = [&](const char* name) {
    return std::ranges::find(symbols, name, &Symbol::name) != symbols.end();
  };
  if (has("cudaGetDeviceProperties_v2")) return 12;
  return has("cudaBindTexture") ? 11 : 13;
}

/// `doubles` take precedence over the usual ones.
void divert_runtime(std::span<const Symbol> symbols, Functions doubles = {}) {
  const int cuda = cuda_of(symbols);
  add_runtime(doubles, cuda);
  add_memory(doubles);
  add_streams(doubles, cuda);
  constexpr std::size_t room_for_a_name = 22;
  for (const Symbol& symbol : symbols) {
    const std::string& name = symbol.name;
    if (const auto found = doubles.find(name); found != doubles.end()) {
      divert(symbol, found->second);
    } else if (name.starts_with("cuda") && std::isupper(name[4]) &&
               symbol.bytes >= room_for_a_name) {
      divert(symbol, reinterpret_cast<void*>(missing), name.c_str());
    }
  }
}

/// Other people's kernels have no host reference, so they do nothing.
Functions idle_kernels() {
  Functions doubles;
  for (const char* name :
       {"cudaLaunchKernel", "cudaLaunchKernelExC", "__cudaLaunchKernel", "__cudaGetKernel",
        "__cudaPushCallConfiguration", "__cudaPopCallConfiguration"}) {
    doubles[name] = address_of([] { return cudaSuccess; });
  }
  return doubles;
}

/// The shared CUDA runtime, if the program links it or it is preloaded.
void* shared_runtime() {
  for (const char* name : {"libcudart.so.13", "libcudart.so.12"}) {
    if (void* library = ::dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) return library;
  }
  return nullptr;
}

bool is_nccl_tests(std::span<const Symbol> program) {
  return std::ranges::count(program, "ncclTestEngine", &Symbol::name) > 0;
}

int version_of(void* nccl) {
  const auto get = reinterpret_cast<int (*)(int*)>(::dlsym(nccl, "ncclGetVersion"));
  int version = 0;
  if (!get || get(&version) != 0) give_up(nccl_path() + " is not NCCL");
  return version;
}

[[gnu::constructor]] void install() {
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (!rank) rank = std::getenv("RANK");  // As torchrun sets it.
  if (!rank) return;
  settle_nccl(static_cast<int>(std::strtol(rank, nullptr, 10)));

  // Whoever asks for libnccl.so.2 from now on gets this one.
  void* library = ::dlopen(nccl_path().c_str(), RTLD_NOW);
  if (library != ::dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD)) {
    give_up("the program links another NCCL than " + nccl_path() +
            ". Set FABSCOPE_TEST_NCCL and LD_LIBRARY_PATH to the same one");
  }
  // Never freed: `missing` prints their names.
  const auto& nccl = *new std::vector{symbols_of(library)};
  const auto& program = *new std::vector{symbols_of(::dlopen(nullptr, RTLD_NOW))};
  divert_runtime(nccl);
  divert_runtime(program, is_nccl_tests(program) ? idle_kernels() : Functions{});
  if (void* runtime = shared_runtime()) {
    divert_runtime(*new std::vector{symbols_of(runtime)}, idle_kernels());
  }
  find_nccl_kernels(nccl, version_of(library));
  find_own_kernels(program);
  if (machine().gpu_direct) lend_gpu_direct_to_sockets(nccl);
}

}  // namespace
}  // namespace fabscope::cuda_double
