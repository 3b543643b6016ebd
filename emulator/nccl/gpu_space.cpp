#include <cuda.h>
#include <unistd.h>

#include <algorithm>

#include "emulator/nccl/cuda_handles.h"
#include "emulator/nccl/kernels.h"
#include "emulator/nccl/nccl_rank.h"

namespace fabscope {
namespace {

using gpu::require;

/// CUDA packs smaller buffers into pages of this size, and both CUDA IPC and a NIC map whole pages.
constexpr std::size_t gpu_page_bytes = 2 << 20;

std::size_t in_whole_pages(std::size_t bytes, std::size_t page) {
  return (std::max<std::size_t>(bytes, 1) + page - 1) / page * page;
}

/// Null if the driver lacks it. We do not link the driver, so that the program starts without one.
template <typename Function>
Function* driver_function(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 13000
  cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, nullptr);
#else
  cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, nullptr);
#endif
  return reinterpret_cast<Function*>(function);
}

class GpuSpace final : public host::MemorySpace {
 public:
  [[nodiscard]] bool is_gpu() const override { return true; }

  Block allocate(std::size_t bytes) override {
    const std::size_t whole = in_whole_pages(bytes, gpu_page_bytes);
    void* data = gpu::allocate_on_device(whole).release();
    Block block{static_cast<std::byte*>(data), gpu::Releaser<cudaFree>{}};
    finish(cudaMemsetAsync(data, 0, whole, stream_.get()), "clear a buffer");
    return block;
  }

  Shared allocate_shared(std::size_t bytes) override {
    Block block = allocate(bytes);
    cudaIpcMemHandle_t handle{};
    require(cudaIpcGetMemHandle(&handle, block.get()), "share a buffer with this host's ranks");
    return {std::move(block), {handle.reserved, sizeof handle.reserved}};
  }

  Block open_shared(const std::string& bytes_of_handle, std::size_t /*bytes*/) override {
    cudaIpcMemHandle_t handle{};
    if (bytes_of_handle.size() != sizeof handle.reserved) {
      throw std::runtime_error{"another rank's buffer is not on a GPU. Give all one --memory."};
    }
    std::ranges::copy(bytes_of_handle, handle.reserved);
    void* data = nullptr;
    require(cudaIpcOpenMemHandle(&data, handle, cudaIpcMemLazyEnablePeerAccess),
            "map another rank's buffer (each rank must see all of its host's GPUs, and they must "
            "have peer access; --memory host needs neither)");
    return {static_cast<std::byte*>(data), gpu::Releaser<cudaIpcCloseMemHandle>{}};
  }

  Descriptor dma_buf(std::span<std::byte> whole, bool over_pcie) override {
    const auto get_handle =
        driver_function<decltype(cuMemGetHandleForAddressRange)>("cuMemGetHandleForAddressRange");
    int file = -1;
    const auto exports = [&](unsigned long long flags) {
      return get_handle(&file, reinterpret_cast<CUdeviceptr>(whole.data()),
                        in_whole_pages(whole.size(), ::getpagesize()),
                        CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, flags) == CUDA_SUCCESS;
    };
    // CUDA 12.8's flag, which a driver may refuse where it has no choice to make.
    constexpr unsigned long long mapping_type_pcie = 1;
    const bool has_file = get_handle && ((over_pcie && exports(mapping_type_pcie)) || exports(0));
    return has_file ? Descriptor{file} : Descriptor{};
  }

  void copy(std::span<std::byte> to, const std::byte* from) override {
    if (to.empty()) return;
    finish(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDefault, stream_.get()),
           "copy a buffer");
  }

  void reduce(std::span<std::byte> total, const std::byte* other, Datatype datatype,
              Reduction reduction) override {
    finish(
        gpu::launch_reduce(total.data(), total.size(), other, datatype, reduction, stream_.get()),
        "reduce a buffer");
  }

  void divide(std::span<std::byte> total, Datatype datatype, int ranks) override {
    finish(gpu::launch_divide(total.data(), total.size(), datatype, ranks, stream_.get()),
           "average a buffer");
  }

  void fill(std::span<std::byte> buffer, const Pattern& pattern) override {
    finish(gpu::launch_fill(buffer.data(), buffer.size(), pattern, stream_.get()), "fill a buffer");
  }

  std::int64_t count_wrong(std::span<const std::byte> buffer, const Pattern& pattern) override {
    unsigned long long wrong = 0;
    auto* counter = static_cast<unsigned long long*>(counter_.get());
    require(cudaMemsetAsync(counter, 0, sizeof wrong, stream_.get()), "clear a counter");
    require(gpu::launch_check(buffer.data(), buffer.size(), pattern, counter, stream_.get()),
            "check a buffer");
    finish(cudaMemcpyAsync(&wrong, counter, sizeof wrong, cudaMemcpyDeviceToHost, stream_.get()),
           "check a buffer");
    return static_cast<std::int64_t>(wrong);
  }

  void move_tokens(TokenKernel kernel, const TokenShape& shape,
                   const TokenBuffers<void*>& buffers) override {
    finish(gpu::launch_tokens(kernel, shape, buffers, stream_.get()), "move tokens");
  }

 private:
  void finish(cudaError_t launched, const char* what) {
    require(launched, what);
    require(cudaStreamSynchronize(stream_.get()), what);
  }

  gpu::StreamHandle stream_ = gpu::create_stream();
  gpu::DeviceMemory counter_ = gpu::allocate_on_device(sizeof(unsigned long long));
};

}  // namespace

std::unique_ptr<host::MemorySpace> make_gpu_space() { return std::make_unique<GpuSpace>(); }

}  // namespace fabscope
