#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

#include "emulator/host/kernels.h"
#include "tests/cuda_double/double.h"
#include "tests/cuda_double/elements.h"

namespace fabscope::cuda_double {
namespace {

/// In the order of TokenKernel, and with the length that a mangled name has before each.
constexpr std::array token_kernels{"12route_kernel", "11pack_kernel", "13unpack_kernel",
                                   "14combine_kernel"};

std::map<const void*, std::string>& kernel_names() {
  static auto* const names = new std::map<const void*, std::string>;
  return *names;
}

}  // namespace

void find_own_kernels(std::span<const Symbol> program) {
  for (const Symbol& symbol : program) {
    for (const char* name :
         {"compute_kernel", "fill_kernel", "check_kernel", "13reduce_kernel", "13divide_kernel",
          token_kernels[0], token_kernels[1], token_kernels[2], token_kernels[3]}) {
      if (symbol.name.find(name) != std::string::npos) kernel_names()[symbol.address] = name;
    }
  }
}

void launch_own_kernel(cudaStream_t stream, const void* kernel, void** arguments) {
  const auto found = kernel_names().find(kernel);
  if (found == kernel_names().end()) give_up("a kernel has no host reference");
  if (found->second == "compute_kernel") {
    const std::chrono::nanoseconds time{*static_cast<std::int64_t*>(arguments[0])};
    return enqueue(stream, [time] { std::this_thread::sleep_for(time); });
  }
  if (const auto* name = std::ranges::find(token_kernels, found->second);
      name != token_kernels.end()) {
    const auto kind = static_cast<TokenKernel>(name - token_kernels.begin());
    const TokenShape shape = *static_cast<TokenShape*>(arguments[0]);
    const auto buffers = *static_cast<TokenBuffers<void*>*>(arguments[1]);
    return enqueue(stream, [=] { host::move_tokens(kind, shape, buffers); });
  }
  const auto elements_of = [&](Datatype type) {
    return std::span{*static_cast<std::byte**>(arguments[0]),
                     *static_cast<std::size_t*>(arguments[1]) * element_bytes(type)};
  };
  if (found->second == "13reduce_kernel") {
    const auto type = *static_cast<Datatype*>(arguments[2]);
    const std::byte* other = *static_cast<std::byte**>(arguments[3]);
    const auto reduction = *static_cast<Reduction*>(arguments[4]);
    const std::span total = elements_of(type);
    return enqueue(stream, [=] { host::reduce(total, other, type, reduction); });
  }
  if (found->second == "13divide_kernel") {
    const auto type = *static_cast<Datatype*>(arguments[2]);
    const int ranks = *static_cast<int*>(arguments[3]);
    const std::span total = elements_of(type);
    return enqueue(stream, [=] { host::divide(total, type, ranks); });
  }
  const Pattern pattern = *static_cast<Pattern*>(arguments[2]);
  const std::span buffer = elements_of(pattern.datatype);
  if (found->second == "fill_kernel") return enqueue(stream, [=] { host::fill(buffer, pattern); });
  auto* wrong = *static_cast<unsigned long long**>(arguments[3]);
  enqueue(stream, [=] { *wrong += host::count_wrong(buffer, pattern); });
}

}  // namespace fabscope::cuda_double
