#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace fabscope::gpu {

inline void require(cudaError_t status, const char* what) {
  if (status == cudaSuccess) return;
  throw std::runtime_error{std::string{"CUDA cannot "} + what + ": " + cudaGetErrorString(status) +
                           "."};
}

/// A failure to release follows an error that has been reported already.
template <auto Release>
struct Releaser {
  void operator()(auto* handle) const noexcept { Release(handle); }
};

using DeviceMemory = std::unique_ptr<void, Releaser<cudaFree>>;
using PinnedMemory = std::unique_ptr<void, Releaser<cudaFreeHost>>;
using StreamHandle = std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>>;
using EventHandle = std::unique_ptr<CUevent_st, Releaser<cudaEventDestroy>>;
using GraphHandle = std::unique_ptr<CUgraph_st, Releaser<cudaGraphDestroy>>;
using GraphLauncher = std::unique_ptr<CUgraphExec_st, Releaser<cudaGraphExecDestroy>>;

inline DeviceMemory allocate_on_device(std::size_t bytes) {
  void* data = nullptr;
  require(cudaMalloc(&data, bytes > 0 ? bytes : 1), "allocate a buffer (try a smaller size)");
  return DeviceMemory{data};
}

inline StreamHandle create_stream() {
  cudaStream_t stream = nullptr;
  require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return StreamHandle{stream};
}

}  // namespace fabscope::gpu
