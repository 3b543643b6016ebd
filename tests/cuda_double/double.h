// What the parts of the double know of each other.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <map>
#include <span>
#include <string>

#include "tests/cuda_double/symbols.h"

namespace fabscope::cuda_double {

inline constexpr int gpu_count = 8;
inline constexpr int first_pci_bus = 0x70;

/// Doubles, by the name of what they replace.
using Functions = std::map<std::string, void*>;

template <typename Lambda>
void* address_of(Lambda lambda) {
  return reinterpret_cast<void*>(+lambda);
}

void add_runtime(Functions& functions);
void add_streams(Functions& functions);

/// Runs `work` in the stream's order, or adds it to the graph that the stream is capturing.
void enqueue(cudaStream_t stream, std::function<void()> work);
void synchronize(cudaStream_t stream);

void find_nccl_kernels(std::span<const Symbol> nccl);
void launch_nccl_kernel(cudaStream_t stream, std::span<const std::byte> arguments);

void find_own_kernels(std::span<const Symbol> program);
void launch_own_kernel(cudaStream_t stream, const void* kernel, void** arguments);

}  // namespace fabscope::cuda_double
