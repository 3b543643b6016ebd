#include "emulator/nccl/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <stdexcept>
#include "plugin/abi/version.h"

namespace fabscope::gpu {

Symbol NcclLibrary::need(const char* name) {
  void* library = ::dlopen("libnccl.so.2", RTLD_NOW);
  // Failing that, the one that we were built against.
  if (!library) library = ::dlopen(FABSCOPE_NCCL_LIBRARY, RTLD_NOW);
  if (!library) {
    throw std::runtime_error{"libnccl.so.2 cannot be loaded. Add its folder to LD_LIBRARY_PATH."};
  }
  if (void* address = ::dlsym(library, name)) return {address};
  throw std::runtime_error{fmt::format("NCCL lacks {}. Use 2.27 or later.", name)};
}

int NcclLibrary::usable_version() {
  int version = 0;
  static_cast<decltype(&ncclGetVersion)>(need("ncclGetVersion"))(&version);
  if (version >= NCCL_VERSION(2, 27, 0)) return version;
  throw std::runtime_error{
      fmt::format("NCCL {} cannot tie transfers to operations. Use 2.27 or later.",
                  abi::version_text(version))};
}

std::string NcclLibrary::version_text() const { return abi::version_text(version); }

const NcclLibrary& nccl() {
  static const NcclLibrary library;
  return library;
}

void require(ncclResult_t result, const char* what) {
  if (result == ncclSuccess) return;
  throw std::runtime_error{fmt::format("NCCL cannot {}: {}. {} (NCCL_DEBUG=WARN says more.)", what,
                                       nccl().error_string(result), nccl().last_error(nullptr))};
}

}  // namespace fabscope::gpu
