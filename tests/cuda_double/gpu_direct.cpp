// NCCL uses PXN only with a NIC that reads GPU memory, which no TCP transport does. But here GPU
// memory is host memory, so it is enough to change each registration's kind on its way in, and to
// claim the ability. That is done in the transport's own table, so that the job chooses its plugin
// as it would anywhere.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "plugin/abi/net.h"
#include "tests/cuda_double/double.h"

namespace fabscope::cuda_double {
namespace {

using Table = abi::NetV10;
static_assert(offsetof(Table, setup) == offsetof(abi::NetV12, setup) &&
              offsetof(Table, finish) == offsetof(abi::NetV12, finish));

static_assert(offsetof(Table, properties) == offsetof(abi::NetV12, properties));

using Register = decltype(abi::AcceptAndRegister::reg_mr);
using Describe = decltype(Table::properties);  ///< All versions' properties start alike.

struct Calls {
  Register reg_mr;
  Describe properties;
};

constexpr std::size_t max_transports = 16;
std::array<Calls, max_transports> originals{};

template <std::size_t Index>
constexpr Calls lending{
    [](void* comm, void* data, std::size_t size, int /*kind*/, void** memory) {
      return originals[Index].reg_mr(comm, data, size, abi::pointer_host, memory);
    },
    [](int device, abi::PropertiesV9* properties) {
      const abi::Result result = originals[Index].properties(device, properties);
      properties->pointer_kinds |= abi::pointer_cuda;
      return result;
    }};

constexpr auto replacements = []<std::size_t... Index>(std::index_sequence<Index...>) {
  return std::array<Calls, max_transports>{lending<Index>...};
}
(std::make_index_sequence<max_transports>{});

void lend_to(Table& table) {
  Register& entry = table.setup.reg_mr;
  if (!entry || std::ranges::count(replacements, entry, &Calls::reg_mr) > 0) return;
  const auto slot = std::ranges::find_if(originals, [&](const Calls& calls) {
    return !calls.reg_mr || (calls.reg_mr == entry && calls.properties == table.properties);
  });
  if (slot == originals.end()) give_up("too many net plugins are loaded");
  *slot = {entry, table.properties};
  make_writable(&table, sizeof table);
  entry = replacements.at(slot - originals.begin()).reg_mr;
  table.properties = replacements.at(slot - originals.begin()).properties;
}

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* all) {
        static_cast<std::vector<std::string>*>(all)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

}  // namespace

void lend_gpu_direct_to_sockets(std::span<const Symbol> nccl) {
  const auto sockets = std::ranges::find(nccl, "ncclNetSocket", &Symbol::name);
  if (sockets == nccl.end()) give_up("this NCCL has no Socket transport");
  Table& table = *reinterpret_cast<Table*>(sockets->address);
  lend_to(table);
  table.finish.iflush = [](void*, int, void**, int*, void**, void** request) {
    *request = nullptr;  // Done. The original refuses to flush.
    return abi::Result::success;
  };
}

void lend_gpu_direct_to_plugins() {
  static std::mutex mutex;
  const std::scoped_lock lock{mutex};
  for (const std::string& path : loaded_libraries()) {
    void* library = ::dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (!library) continue;
    for (const char* name : {"ncclNetPlugin_v10", "ncclNetPlugin_v11", "ncclNetPlugin_v12"}) {
      if (void* table = ::dlsym(library, name)) lend_to(*static_cast<Table*>(table));
    }
    ::dlclose(library);
  }
}

}  // namespace fabscope::cuda_double
