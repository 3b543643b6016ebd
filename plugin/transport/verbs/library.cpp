#include "plugin/transport/verbs/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

VerbsLibrary load() {
  void* library = ::dlopen("libibverbs.so.1", RTLD_NOW);
  if (!library) {
    throw Error{abi::Result::system_error, "libibverbs.so.1 is not installed (package rdma-core)."};
  }
  // By version: the library also holds an older ABI under the same names.
  const auto find = [&]<typename F>(F& function, const char* name, const char* version) {
    function = reinterpret_cast<F>(::dlvsym(library, name, version));
    return function != nullptr;
  };
  const auto need = [&](auto& function, const char* name) {
    if (find(function, name, "IBVERBS_1.1")) return;
    throw Error{abi::Result::system_error,
                fmt::format("libibverbs.so.1 lacks {}. Install a current rdma-core.", name)};
  };
  VerbsLibrary v{};
  need(v.get_device_list, "ibv_get_device_list");
  need(v.free_device_list, "ibv_free_device_list");
  need(v.open_device, "ibv_open_device");
  need(v.close_device, "ibv_close_device");
  need(v.query_device, "ibv_query_device");
  need(v.query_port, "ibv_query_port");
  need(v.query_gid, "ibv_query_gid");
  need(v.alloc_pd, "ibv_alloc_pd");
  need(v.dealloc_pd, "ibv_dealloc_pd");
  need(v.register_memory, "ibv_reg_mr");
  need(v.dereg_mr, "ibv_dereg_mr");
  need(v.create_cq, "ibv_create_cq");
  need(v.destroy_cq, "ibv_destroy_cq");
  need(v.create_qp, "ibv_create_qp");
  need(v.modify_qp, "ibv_modify_qp");
  need(v.destroy_qp, "ibv_destroy_qp");
  need(v.wc_status_str, "ibv_wc_status_str");
  find(v.register_dma_buf, "ibv_reg_dmabuf_mr", "IBVERBS_1.12");
  return v;
}

template <typename Call>
void release(const char* what, Call&& call) noexcept {
  guarded(what, [&] {
    if (const int error = call()) throw system_error(error, what);
  });
}

}  // namespace

const VerbsLibrary& verbs() {
  static const VerbsLibrary library = load();
  return library;
}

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
