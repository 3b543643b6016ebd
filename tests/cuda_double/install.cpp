#include <dlfcn.h>

#include <cctype>
#include <cstdio>
#include <cstdlib>

#include "tests/cuda_double/double.h"

namespace fabscope::cuda_double {
namespace {

cudaError_t missing(const char* name) {
  std::fprintf(stderr, "CUDA double: there is no %s\n", name);
  return cudaErrorNotSupported;
}

void divert_runtime(std::span<const Symbol> symbols, const Functions& doubles) {
  constexpr std::size_t room_for_a_name = 22;
  for (const Symbol& symbol : symbols) {
    const std::string& name = symbol.name;
    if (!name.starts_with("cuda") || !std::isupper(name[4])) continue;
    if (const auto found = doubles.find(name); found != doubles.end()) {
      divert(symbol, found->second);
    } else if (symbol.bytes >= room_for_a_name) {
      divert(symbol, reinterpret_cast<void*>(missing), name.c_str());
    }
  }
}

[[gnu::constructor]] void install() {
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  if (!rank) return;
  ::setenv("NCCL_HOSTID", (std::string{"pretended-"} + rank).c_str(), 1);
  ::setenv("NCCL_ALGO", "Ring", 1);
  ::setenv("NCCL_PROTO", "Simple", 1);
  ::setenv("NCCL_RAS_ENABLE", "0", 1);

  // Never freed: `missing` prints their names.
  const auto& nccl = *new std::vector{symbols_of(::dlopen(FABSCOPE_NCCL_LIBRARY, RTLD_NOW))};
  const auto& program = *new std::vector{symbols_of(::dlopen(nullptr, RTLD_NOW))};
  Functions doubles;
  add_runtime(doubles);
  add_streams(doubles);
  divert_runtime(nccl, doubles);
  divert_runtime(program, doubles);
  find_nccl_kernels(nccl);
  find_own_kernels(program);
}

}  // namespace
}  // namespace fabscope::cuda_double
