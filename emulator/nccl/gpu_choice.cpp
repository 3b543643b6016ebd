#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "emulator/nccl/cuda_handles.h"
#include "emulator/nccl/kernels.h"
#include "emulator/nccl/library.h"
#include "emulator/nccl/nccl_rank.h"

namespace fabscope {

Gpu open_gpu(int local_index, bool may_share, bool with_nccl) {
  using gpu::require;
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    // Without a driver, CUDA's own text speaks of versions.
    int driver = 0;
    cudaDriverGetVersion(&driver);
    throw std::runtime_error{driver == 0
                                 ? std::string{"this host has no NVIDIA driver."}
                                 : fmt::format("CUDA says: {}.", cudaGetErrorString(status))};
  }
  // A launcher may show each rank just its own GPU.
  const int device = count == 1 || (may_share && count > 0) ? local_index % count : local_index;
  if (device >= count) {
    throw std::runtime_error{fmt::format(
        "a rank would take GPU {} of a host that has {}. Start one rank per GPU.", device, count)};
  }
  if (with_nccl) gpu::nccl();
  require(cudaSetDevice(device), "use the GPU");
  require(gpu::load_kernels(), "load our kernels");
  cudaDeviceProp properties{};
  require(cudaGetDeviceProperties(&properties, device), "describe the GPU");
  std::array<char, 32> bus_id{};
  require(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), device), "describe the GPU");
  std::size_t free = 0;
  std::size_t total = 0;
  require(cudaMemGetInfo(&free, &total), "describe the GPU");
  int has_gpudirect = 0;
  require(cudaDeviceGetAttribute(&has_gpudirect, cudaDevAttrGPUDirectRDMASupported, device),
          "describe the GPU");
  return {device,
          properties.name,
          bus_id.data(),
          fmt::format("{:02x}", fmt::join(std::as_bytes(std::span{properties.uuid.bytes}), "")),
          {free},
          has_gpudirect != 0};
}

}  // namespace fabscope
