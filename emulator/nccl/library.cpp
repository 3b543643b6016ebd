#include "emulator/nccl/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <stdexcept>
#include "plugin/abi/version.h"

namespace fabscope::gpu {
namespace {

NcclLibrary load() {
  void* library = ::dlopen("libnccl.so.2", RTLD_NOW);
  // Failing that, the one that we were built against.
  if (!library) library = ::dlopen(FABSCOPE_NCCL_LIBRARY, RTLD_NOW);
  if (!library) {
    throw std::runtime_error{"libnccl.so.2 cannot be loaded. Add its folder to LD_LIBRARY_PATH."};
  }
  const auto need = [&]<typename F>(F& function, const char* name) {
    function = reinterpret_cast<F>(::dlsym(library, name));
    if (!function) throw std::runtime_error{fmt::format("NCCL lacks {}. Use 2.27 or later.", name)};
  };
  NcclLibrary n{};
  decltype(&ncclGetVersion) get_version = nullptr;
  need(get_version, "ncclGetVersion");
  get_version(&n.version);
  if (n.version < NCCL_VERSION(2, 27, 0)) {
    throw std::runtime_error{fmt::format(
        "NCCL {} cannot tie transfers to operations. Use 2.27 or later.", n.version_text())};
  }
  need(n.error_string, "ncclGetErrorString");
  need(n.last_error, "ncclGetLastError");
  need(n.get_unique_id, "ncclGetUniqueId");
  need(n.init_rank, "ncclCommInitRank");
  need(n.async_error, "ncclCommGetAsyncError");
  need(n.destroy, "ncclCommDestroy");
  need(n.group_start, "ncclGroupStart");
  need(n.group_end, "ncclGroupEnd");
  need(n.all_reduce, "ncclAllReduce");
  need(n.all_gather, "ncclAllGather");
  need(n.reduce_scatter, "ncclReduceScatter");
  need(n.broadcast, "ncclBroadcast");
  need(n.send, "ncclSend");
  need(n.receive, "ncclRecv");
  return n;
}

}  // namespace

std::string NcclLibrary::version_text() const { return abi::version_text(version); }

const NcclLibrary& nccl() {
  static const NcclLibrary library = load();
  return library;
}

void require(ncclResult_t result, const char* what) {
  if (result == ncclSuccess) return;
  throw std::runtime_error{fmt::format("NCCL cannot {}: {}. {} (NCCL_DEBUG=WARN says more.)", what,
                                       nccl().error_string(result), nccl().last_error(nullptr))};
}

}  // namespace fabscope::gpu
