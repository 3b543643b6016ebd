#include "plugin/transport/verbs/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <optional>

#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

std::optional<VerbsLibrary> loaded;

VerbsLibrary load(const std::string& file) {
  void* library = ::dlopen(file.c_str(), RTLD_NOW);
  if (!library) {
    throw Error{abi::Result::system_error, file + " is not installed (package rdma-core)."};
  }
  VerbsLibrary v{library};
  // NCCL_IBVERBS_LIB may name a library that brings its own provider.
  for (const char* provider : {file.c_str(), "libmlx5.so.1"}) {
    library = v.data_direct_path ? nullptr : ::dlopen(provider, RTLD_NOW);
    if (!library) continue;
    v.register_mlx5_dma_buf = Symbol{::dlvsym(library, "mlx5dv_reg_dmabuf_mr", "MLX5_1.25")};
    if (!v.register_mlx5_dma_buf) continue;
    v.data_direct_path =
        Symbol{::dlvsym(library, "mlx5dv_get_data_direct_sysfs_path", "MLX5_1.25")};
  }
  // Before Linux 5.12 a fork could take registered pages from under the NIC. This fails, and does
  // no harm, if the program has registered memory already.
  v.fork_init();
  return v;
}

template <typename Call>
void release(const char* what, Call&& call) noexcept {
  guarded(what, [&] {
    if (const int error = call()) throw system_error(error, what);
  });
}

}  // namespace

Symbol VerbsLibrary::find(const char* name, const char* version) const {
  return {::dlvsym(library, name, version)};
}

Symbol VerbsLibrary::need(const char* name) const {
  if (const Symbol found = find(name, "IBVERBS_1.1"); found.address) return found;
  throw Error{abi::Result::system_error,
              fmt::format("libibverbs lacks {}. Install a current rdma-core.", name)};
}

void load_verbs(const std::string& file) {
  if (!loaded) loaded = load(file);
}

const VerbsLibrary& verbs() { return *loaded; }

void VerbsRelease::operator()(ibv_device** list) const noexcept {
  guarded("ibv_free_device_list", [&] { verbs().free_device_list(list); });
}
void VerbsRelease::operator()(ibv_context* context) const noexcept {
  release("ibv_close_device", [&] { return verbs().close_device(context) ? errno : 0; });
}
void VerbsRelease::operator()(ibv_pd* domain) const noexcept {
  release("ibv_dealloc_pd", [&] { return verbs().dealloc_pd(domain); });
}
void VerbsRelease::operator()(ibv_mr* region) const noexcept {
  release("ibv_dereg_mr", [&] { return verbs().dereg_mr(region); });
}
void VerbsRelease::operator()(ibv_cq* queue) const noexcept {
  release("ibv_destroy_cq", [&] { return verbs().destroy_cq(queue); });
}
void VerbsRelease::operator()(ibv_qp* pair) const noexcept {
  release("ibv_destroy_qp", [&] { return verbs().destroy_qp(pair); });
}

}  // namespace fabscope::plugin
