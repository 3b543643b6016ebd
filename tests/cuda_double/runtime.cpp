// Devices, memory, and the few driver functions that NCCL asks the runtime for.
#include <cuda.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <memory>
#include <mutex>
#include <vector>

#include "tests/cuda_double/double.h"

namespace fabscope::cuda_double {
namespace {

constexpr int cuda_version = 13000;

thread_local int current_device = 0;

/// Device and pinned memory, by where each block starts.
class Allocations {
 public:
  void* allocate(std::size_t bytes) {
    bytes = std::max<std::size_t>(bytes, 1);
    void* data = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) give_up("out of memory");
    const std::scoped_lock lock{mutex_};
    blocks_[static_cast<std::byte*>(data)] = bytes;
    return data;
  }

  void release(void* data) {
    const std::scoped_lock lock{mutex_};
    if (const auto block = blocks_.extract(static_cast<std::byte*>(data))) {
      ::munmap(data, block.mapped());
    }
  }

  bool holds(const void* pointer) {
    const auto* byte = static_cast<const std::byte*>(pointer);
    const std::scoped_lock lock{mutex_};
    auto block = blocks_.upper_bound(byte);
    return block != blocks_.begin() && byte < (--block)->first + block->second;
  }

 private:
  std::mutex mutex_;
  std::map<const std::byte*, std::size_t> blocks_;
};

Allocations& allocations() {
  static auto* const all = new Allocations;
  return *all;
}

template <typename T, typename Value>
cudaError_t give(T* out, Value value) {
  *out = value;
  return cudaSuccess;
}

cudaError_t succeed() { return cudaSuccess; }
cudaError_t allocate(void** data, std::size_t bytes) {
  return give(data, allocations().allocate(bytes));
}
cudaError_t release(void* data) {
  allocations().release(data);
  return cudaSuccess;
}

/// As in CUDA, ordinary memory is read before the call returns, and written before it does.
cudaError_t copy(void* to, const void* from, std::size_t bytes, int /*kind*/, cudaStream_t stream) {
  const auto* source = static_cast<const std::byte*>(from);
  std::shared_ptr<std::vector<std::byte>> staged;
  if (!allocations().holds(from)) {
    staged = std::make_shared<std::vector<std::byte>>(source, source + bytes);
    source = staged->data();
  }
  enqueue(stream, [to, source, bytes, staged] { std::memcpy(to, source, bytes); });
  if (!allocations().holds(to)) synchronize(stream);
  return cudaSuccess;
}

cudaError_t describe(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  std::snprintf(properties->name, sizeof properties->name, "CUDA test double");
  properties->major = 8;
  properties->totalGlobalMem = 1ULL << 32;
  properties->multiProcessorCount = 108;
  return cudaSuccess;
}

/// Whatever is not here is 0, which turns GPUDirect and virtual memory management off.
int attribute(int which) {
  if (which == cudaDevAttrComputeCapabilityMajor) return 8;
  if (which == cudaDevAttrMultiProcessorCount) return 108;
  return which == cudaDevAttrMaxSharedMemoryPerBlockOptin ? 160 << 10 : 0;
}

cudaError_t launch_with_buffer(const CUlaunchConfig* config, void* /*kernel*/, void** /*values*/,
                               void** extra) {
  // `extra` alternates keys and values: the arguments' address, then that of their size.
  launch_nccl_kernel(config->hStream,
                     {static_cast<std::byte*>(extra[1]), *static_cast<std::size_t*>(extra[3])});
  return cudaSuccess;
}

cudaError_t find_driver_function(const char* name, void** function, unsigned /*version*/,
                                 unsigned long long /*flags*/,
                                 cudaDriverEntryPointQueryResult* found) {
  const auto describe_error = [](int, const char** text) {
    return give(text, "not in the double");
  };
  static const Functions driver{
      {"cuGetErrorString", address_of(describe_error)},
      {"cuGetErrorName", address_of(describe_error)},
      {"cuDeviceGet", address_of([](int* device, int index) { return give(device, index); })},
      {"cuDeviceGetAttribute", address_of([](int* value) { return give(value, 0); })},
      {"cuCtxGetCurrent", address_of([](void** context) { return give(context, &allocations()); })},
      {"cuLaunchKernelEx", address_of(launch_with_buffer)}};
  const auto entry = driver.find(name);
  *function = entry == driver.end() ? nullptr : entry->second;
  return give(found, *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound);
}

void add_devices(Functions& functions) {
  const auto version = [](int* out) { return give(out, cuda_version); };
  functions.insert({
      {"cudaDriverGetVersion", address_of(version)},
      {"cudaRuntimeGetVersion", address_of(version)},
      {"cudaGetDriverEntryPointByVersion", address_of(find_driver_function)},
      {"cudaGetErrorString", address_of([] { return "an error of the CUDA double"; })},
      {"cudaGetDeviceCount", address_of([](int* count) { return give(count, gpu_count); })},
      {"cudaGetDevice", address_of([](int* device) { return give(device, current_device); })},
      {"cudaSetDevice", address_of([](int device) { return give(&current_device, device); })},
      {"cudaGetDeviceProperties", address_of(describe)},
      {"cudaDeviceGetAttribute",
       address_of([](int* value, int which) { return give(value, attribute(which)); })},
      {"cudaDeviceGetPCIBusId", address_of([](char* id, int size, int device) {
         std::snprintf(id, size, "0000:%02x:00.0", first_pci_bus + device);
         return cudaSuccess;
       })},
      {"cudaDeviceCanAccessPeer", address_of([](int* can) { return give(can, 0); })},
      {"cudaFuncGetAttributes",
       address_of([](cudaFuncAttributes* out) { return give(out, cudaFuncAttributes{}); })},
      {"cudaGetFuncBySymbol",
       address_of([](void** out, void* symbol) { return give(out, symbol); })},
      {"cudaLaunchKernel",
       address_of([](const void* kernel, dim3, dim3, void** values, std::size_t, cudaStream_t on) {
         launch_own_kernel(on, kernel, values);
         return cudaSuccess;
       })},
  });
}

void add_memory(Functions& functions) {
  for (const char* name :
       {"cudaMalloc", "cudaHostAlloc", "cudaMallocAsync", "cudaMallocFromPoolAsync"}) {
    functions[name] = address_of(allocate);
  }
  functions.insert({
      {"cudaFree", address_of(release)},
      {"cudaFreeHost", address_of(release)},
      {"cudaMemcpyAsync", address_of(copy)},
      {"cudaMemPoolCreate", address_of([](void** pool) { return give(pool, &allocations()); })},
      {"cudaHostGetDevicePointer",
       address_of([](void** out, void* host) { return give(out, host); })},
      {"cudaMemGetInfo", address_of([](std::size_t* free, std::size_t* total) {
         return give(free, *total = 1ULL << 32);
       })},
      {"cudaMemsetAsync", address_of([](void* data, int value, std::size_t bytes, cudaStream_t on) {
         enqueue(on, [=] { std::memset(data, value, bytes); });
         return cudaSuccess;
       })},
      {"cudaFreeAsync", address_of([](void* data, cudaStream_t on) {
         enqueue(on, [=] { release(data); });
         return cudaSuccess;
       })},
  });
}

}  // namespace

void add_runtime(Functions& functions) {
  add_devices(functions);
  add_memory(functions);
  for (const char* name :
       {"cudaGetLastError", "cudaThreadExchangeStreamCaptureMode", "cudaFuncSetAttribute",
        "cudaDeviceSetLimit", "cudaMemPoolSetAttribute", "cudaMemPoolDestroy", "cudaHostRegister",
        "cudaHostUnregister", "cudaStreamUpdateCaptureDependencies", "cudaGraphAddDependencies"}) {
    functions[name] = address_of(succeed);
  }
}

}  // namespace fabscope::cuda_double
