// Devices, and the few driver functions that NCCL asks the runtime for.
#include <cuda.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/cuda_double/double.h"
#include "tests/cuda_double/machine.h"

namespace fabscope::cuda_double {
namespace {

constexpr int cuda_version = 13000;

thread_local int current_device = 0;

cudaError_t succeed() { return cudaSuccess; }

cudaError_t identify(cudaUUID_t* id, int device) {
  const char* host = std::getenv("NCCL_HOSTID");
  const std::array<std::size_t, 2> halves{std::hash<std::string>{}(host ? host : ""),
                                          static_cast<std::size_t>(device)};
  std::memcpy(id->bytes, halves.data(), sizeof id->bytes);
  return cudaSuccess;
}

/// Writes the first `Bytes` of the properties.
template <std::size_t Bytes>
cudaError_t describe(void* out, int device) {
  cudaDeviceProp properties{};
  std::snprintf(properties.name, sizeof properties.name, "CUDA test double");
  identify(&properties.uuid, device);
  properties.major = 8;
  properties.totalGlobalMem = 1ULL << 32;
  properties.multiProcessorCount = 108;
  // PyTorch shapes its launches by these.
  properties.warpSize = 32;
  properties.maxThreadsPerBlock = 1024;
  properties.maxThreadsPerMultiProcessor = 2048;
  properties.maxBlocksPerMultiProcessor = 32;
  properties.sharedMemPerBlock = 48 << 10;
  properties.regsPerMultiprocessor = 65536;
  std::ranges::copy(std::array{INT_MAX, 65535, 65535}, properties.maxGridSize);
  std::ranges::copy(std::array{1024, 1024, 64}, properties.maxThreadsDim);
  std::memcpy(out, &properties, Bytes);
  return cudaSuccess;
}

/// Whatever is not here is 0, which turns virtual memory management off.
int attribute(int which) {
  if (which == cudaDevAttrGPUDirectRDMASupported && machine().gpu_direct) {
    lend_gpu_direct_to_plugins();  // NCCL asks once it has loaded them, and before it connects.
    return 1;
  }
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

cudaError_t find_driver_function(const char* name, void** function,
                                 cudaDriverEntryPointQueryResult* found) {
  static int context = 0;
  const auto describe_error = [](int, const char** text) {
    return give(text, "not in the double");
  };
  static const Functions driver{
      {"cuGetErrorString", address_of(describe_error)},
      {"cuGetErrorName", address_of(describe_error)},
      {"cuDeviceGet", address_of([](int* device, int index) { return give(device, index); })},
      {"cuDeviceGetAttribute", address_of([](int* value) { return give(value, 0); })},
      {"cuDeviceGetUuid", address_of(identify)},
      // NCCL 2.30 asks this before an AllGather, even without virtual memory management.
      {"cuMemGetAllocationGranularity",
       address_of([](std::size_t* bytes) { return give(bytes, 2 << 20); })},
      {"cuCtxGetDevice", address_of([](int* device) { return give(device, current_device); })},
      {"cuCtxGetCurrent", address_of([](void** out) { return give(out, &context); })},
      // ncclMemFree asks for the pointer's device.
      {"cuPointerGetAttribute", address_of([](int* out, CUpointer_attribute which) {
         return which == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL ? give(out, current_device)
                                                             : cudaErrorNotSupported;
       })},
      {"cuLaunchKernelEx", address_of(launch_with_buffer)}};
  const auto entry = driver.find(name);
  *function = entry == driver.end() ? nullptr : entry->second;
  if (!found) return cudaSuccess;
  return give(found, *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound);
}

void add_driver_lookups(Functions& functions, int cuda) {
  using Found = cudaDriverEntryPointQueryResult*;
  using Flags = unsigned long long;
  functions["cudaGetDriverEntryPointByVersion"] =
      address_of([](const char* name, void** function, unsigned, Flags, Found found) {
        return find_driver_function(name, function, found);
      });
  const auto in_cuda_11 = [](const char* name, void** function) {
    return find_driver_function(name, function, nullptr);
  };
  const auto later = [](const char* name, void** function, Flags, Found found) {
    return find_driver_function(name, function, found);
  };
  functions["cudaGetDriverEntryPoint"] = cuda == 11 ? address_of(in_cuda_11) : address_of(later);
}

void add_devices(Functions& functions) {
  const auto version = [](int* out) { return give(out, cuda_version); };
  functions.insert({
      {"cudaDriverGetVersion", address_of(version)},
      {"cudaRuntimeGetVersion", address_of(version)},
      {"cudaGetErrorString", address_of([] { return "an error of the CUDA double"; })},
      {"cudaGetDeviceCount", address_of([](int* count) { return give(count, machine().gpus); })},
      {"cudaGetDevice", address_of([](int* device) { return give(device, current_device); })},
      {"cudaSetDevice", address_of([](int device) { return give(&current_device, device); })},
      {"cudaDeviceGetAttribute",
       address_of([](int* value, int which) { return give(value, attribute(which)); })},
      {"cudaDeviceGetPCIBusId", address_of([](char* id, int size, int device) {
         std::snprintf(id, size, "%s", pci_address(device).c_str());
         return cudaSuccess;
       })},
      {"cudaDeviceCanAccessPeer", address_of([](int* can) { return give(can, machine().nvlink); })},
      {"cudaFuncGetAttributes", address_of([](void* out, const void* kernel) {
         load_kernel(kernel);
         // The struct has grown since CUDA 11, and NCCL reads only from its start.
         std::memset(out, 0, offsetof(cudaFuncAttributes, preferredShmemCarveout));
         return cudaSuccess;
       })},
      {"cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
       address_of([](int* blocks) { return give(blocks, 2); })},
      {"cudaGetFuncBySymbol",
       address_of([](void** out, void* symbol) { return give(out, symbol); })},
      {"cudaLaunchKernel",
       address_of([](const void* kernel, dim3, dim3, void** values, std::size_t, cudaStream_t on) {
         load_kernel(kernel);
         launch_own_kernel(on, kernel, values);
         return cudaSuccess;
       })},
  });
}

}  // namespace

void add_runtime(Functions& functions, int cuda) {
  add_driver_lookups(functions, cuda);
  add_devices(functions);
  // Each major version lays the properties out anew, but for their start.
  functions[cuda == 12 ? "cudaGetDeviceProperties_v2" : "cudaGetDeviceProperties"] =
      cuda == CUDART_VERSION / 1000
          ? address_of(describe<sizeof(cudaDeviceProp)>)
          : address_of(describe<offsetof(cudaDeviceProp, sharedMemPerBlock)>);
  for (const char* name :
       {"cudaGetLastError", "cudaPeekAtLastError", "cudaThreadExchangeStreamCaptureMode",
        "cudaFuncSetAttribute", "cudaDeviceSetLimit", "cudaMemPoolSetAttribute",
        "cudaMemPoolDestroy", "cudaHostRegister", "cudaHostUnregister",
        "cudaStreamUpdateCaptureDependencies", "cudaStreamUpdateCaptureDependencies_v2",
        "cudaGraphAddDependencies", "cudaGraphAddDependencies_v2", "cudaDeviceEnablePeerAccess"}) {
    functions[name] = address_of(succeed);
  }
}

}  // namespace fabscope::cuda_double
