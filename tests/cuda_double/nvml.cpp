// The part of NVML that NCCL cannot start without. A device's handle is its index plus one.
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "tests/cuda_double/machine.h"

namespace {

constexpr int success = 0;
constexpr int not_supported = 3;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() { return success; }
int nvmlShutdown() { return success; }
const char* nvmlErrorString(int /*result*/) { return "not in the double"; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = fabscope::cuda_double::machine().gpus;
  return success;
}

int nvmlDeviceGetHandleByIndex(unsigned index, std::uintptr_t* device) {
  *device = index + 1;
  return success;
}

int nvmlDeviceGetHandleByPciBusId(const char* id, std::uintptr_t* device) {
  *device = std::strtoul(std::strchr(id, ':') + 1, nullptr, 16) -
            fabscope::cuda_double::first_pci_bus + 1;
  return success;
}

int nvmlDeviceGetIndex(std::uintptr_t device, unsigned* index) {
  *index = static_cast<unsigned>(device - 1);
  return success;
}

int nvmlDeviceGetCudaComputeCapability(std::uintptr_t /*device*/, int* major, int* minor) {
  *major = 8;
  *minor = 0;
  return success;
}

int nvmlDeviceGetP2PStatus(std::uintptr_t /*a*/, std::uintptr_t /*b*/, int /*what*/, int* status) {
  *status = 0;
  return success;
}

int nvmlDeviceGetCurrPcieLinkGeneration(std::uintptr_t /*device*/, unsigned* generation) {
  *generation = 4;
  return success;
}

int nvmlDeviceGetCurrPcieLinkWidth(std::uintptr_t /*device*/, unsigned* lanes) {
  *lanes = 16;
  return success;
}

int nvmlDeviceGetNvLinkState() { return not_supported; }
int nvmlDeviceGetNvLinkCapability() { return not_supported; }
int nvmlDeviceGetNvLinkRemotePciInfo() { return not_supported; }
int nvmlDeviceGetFieldValues() { return not_supported; }
int nvmlDeviceGetGpuFabricInfoV() { return not_supported; }
int nvmlDeviceGetPciInfo_v3() { return not_supported; }
int nvmlDeviceGetPciInfoExt() { return not_supported; }
int nvmlDeviceGetPcieLinkMaxSpeed() { return not_supported; }
}
// NOLINTEND(readability-identifier-naming)
