// What the parts of the double know of each other.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <map>
#include <span>
#include <string>

#include "tests/cuda_double/symbols.h"
#include "tests/cuda_double/work_queue.h"

namespace fabscope::cuda_double {

/// Doubles, by the name of what they replace.
using Functions = std::map<std::string, void*>;

template <typename Lambda>
void* address_of(Lambda lambda) {
  return reinterpret_cast<void*>(+lambda);
}

/// Succeeds, with a result.
template <typename T, typename Value>
cudaError_t give(T* out, Value value) {
  *out = value;
  return cudaSuccess;
}

/// `cuda` is the major version of the runtime that is replaced: some signatures depend on it.
void add_runtime(Functions& functions, int cuda);
void add_streams(Functions& functions, int cuda);
void add_memory(Functions& functions);

/// Runs `work` in the stream's order, or adds it to the graph that the stream is capturing.
void enqueue(cudaStream_t stream, std::function<void()> work,
             Queued queued = Queued::until_started);
void synchronize(cudaStream_t stream);
cudaError_t synchronize_device();
void load_kernel(const void* kernel);

void find_nccl_kernels(std::span<const Symbol> nccl, int version);
void launch_nccl_kernel(cudaStream_t stream, std::span<const std::byte> arguments);

void find_own_kernels(std::span<const Symbol> program);
void launch_own_kernel(cudaStream_t stream, const void* kernel, void** arguments);

/// These make a net plugin that knows only host memory take the double's "GPU" memory: NCCL's own
/// Socket transport, and every plugin that is loaded by now.
void lend_gpu_direct_to_sockets(std::span<const Symbol> nccl);
void lend_gpu_direct_to_plugins();

}  // namespace fabscope::cuda_double
