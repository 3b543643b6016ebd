#include <chrono>
#include <thread>

#include "emulator/host/kernels.h"
#include "tests/cuda_double/double.h"
#include "tests/cuda_double/elements.h"

namespace fabscope::cuda_double {
namespace {

std::map<const void*, std::string>& kernel_names() {
  static auto* const names = new std::map<const void*, std::string>;
  return *names;
}

}  // namespace

void find_own_kernels(std::span<const Symbol> program) {
  for (const Symbol& symbol : program) {
    for (const char* name : {"compute_kernel", "fill_kernel", "check_kernel"}) {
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
  const Pattern pattern = *static_cast<Pattern*>(arguments[2]);
  const std::span buffer{
      *static_cast<std::byte**>(arguments[0]),
      *static_cast<std::size_t*>(arguments[1]) * element_bytes(pattern.datatype)};
  if (found->second == "fill_kernel") return enqueue(stream, [=] { host::fill(buffer, pattern); });
  auto* wrong = *static_cast<unsigned long long**>(arguments[3]);
  enqueue(stream, [=] { *wrong += host::count_wrong(buffer, pattern); });
}

}  // namespace fabscope::cuda_double
