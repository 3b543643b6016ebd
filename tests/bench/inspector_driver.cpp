// NCCL's Inspector asks CUDA itself for its GPU's name, which the double does not see. So it is
// linked with this libcuda.so, in place of the CUDA runtime.
#include <cstring>

extern "C" {
// NOLINTBEGIN(readability-identifier-naming)
const char* cudaGetErrorString(int /*error*/) { return ""; }
int cudaGetDevice(int* device) {
  *device = 0;
  return 0;
}
int cuGetErrorString(int /*error*/, const char** text) {
  *text = "";
  return 0;
}
int cuDeviceGet(int* device, int index) {
  *device = index;
  return 0;
}
int cuDeviceGetUuid(void* uuid, int device) {
  std::memset(uuid, device, 16);
  return 0;
}
// NOLINTEND(readability-identifier-naming)
}
