#include "plugin/transport/verbs/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

VerbsLibrary loaded{};

VerbsLibrary load(const std::string& file) {
  void* library = ::dlopen(file.c_str(), RTLD_NOW);
  if (!library) {
    throw Error{abi::Result::system_error, file + " is not installed (package rdma-core)."};
  }
  // By version: the library also holds an older ABI under the same names.
  const auto find = [&]<typename F>(F& function, const char* name, const char* version) {
    function = reinterpret_cast<F>(::dlvsym(library, name, version));
    return function != nullptr;
  };
  const auto need = [&](auto& function, const char* name) {
    if (find(function, name, "IBVERBS_1.1")) return;
    throw Error{abi::Result::system_error,
                fmt::format("{} lacks {}. Install a current rdma-core.", file, name)};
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
  need(v.get_async_event, "ibv_get_async_event");
  need(v.ack_async_event, "ibv_ack_async_event");
  need(v.event_type_str, "ibv_event_type_str");
  need(v.fork_init, "ibv_fork_init");
  find(v.register_with_options, "ibv_reg_mr_iova2", "IBVERBS_1.8");
  find(v.query_ece, "ibv_query_ece", "IBVERBS_1.10");
  find(v.set_ece, "ibv_set_ece", "IBVERBS_1.10");
  find(v.register_dma_buf, "ibv_reg_dmabuf_mr", "IBVERBS_1.12");
  find(v.query_port_speed, "ibv_query_port_speed", "IBVERBS_1.16");
  const auto find_data_direct = [&] {
    return find(v.register_mlx5_dma_buf, "mlx5dv_reg_dmabuf_mr", "MLX5_1.25") &&
           find(v.data_direct_path, "mlx5dv_get_data_direct_sysfs_path", "MLX5_1.25");
  };
  // NCCL_IBVERBS_LIB may name a library that brings its own provider.
  if (!find_data_direct()) {
    library = ::dlopen("libmlx5.so.1", RTLD_NOW);
    if (library) find_data_direct();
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

void load_verbs(const std::string& file) {
  if (!loaded.get_device_list) loaded = load(file);
}

const VerbsLibrary& verbs() { return loaded; }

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
