// The part of the driver's library that PyTorch opens by name. It has one context, always active.
namespace {

constexpr int success = 0;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned /*flags*/) { return success; }

int cuDevicePrimaryCtxGetState(int /*device*/, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return success;
}

int cuCtxGetCurrent(void** context) {
  static int only = 0;
  *context = &only;
  return success;
}
}
// NOLINTEND(readability-identifier-naming)
