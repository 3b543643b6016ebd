// libibverbs, loaded at run time so that the plugin also loads on hosts without it. Posting and
// polling are inline in verbs.h and need no symbol.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <string>

#include "plugin/os/symbol.h"

namespace fabscope::plugin {

struct VerbsLibrary {
  /// By version: the library also holds an older ABI under the same names.
  [[nodiscard]] Symbol find(const char* name, const char* version) const;
  [[nodiscard]] Symbol need(const char* name) const;

  void* library;
  ibv_device** (*get_device_list)(int* count) = need("ibv_get_device_list");
  decltype(&ibv_free_device_list) free_device_list = need("ibv_free_device_list");
  decltype(&ibv_open_device) open_device = need("ibv_open_device");
  decltype(&ibv_close_device) close_device = need("ibv_close_device");
  decltype(&ibv_query_device) query_device = need("ibv_query_device");
  int (*query_port)(ibv_context* context, std::uint8_t port,
                    ibv_port_attr* attributes) = need("ibv_query_port");
  decltype(&ibv_query_gid) query_gid = need("ibv_query_gid");
  decltype(&ibv_alloc_pd) alloc_pd = need("ibv_alloc_pd");
  decltype(&ibv_dealloc_pd) dealloc_pd = need("ibv_dealloc_pd");
  ibv_mr* (*register_memory)(ibv_pd* domain, void* data, std::size_t bytes,
                             int access) = need("ibv_reg_mr");
  decltype(&ibv_dereg_mr) dereg_mr = need("ibv_dereg_mr");
  decltype(&ibv_create_cq) create_cq = need("ibv_create_cq");
  decltype(&ibv_destroy_cq) destroy_cq = need("ibv_destroy_cq");
  decltype(&ibv_create_qp) create_qp = need("ibv_create_qp");
  decltype(&ibv_modify_qp) modify_qp = need("ibv_modify_qp");
  decltype(&ibv_destroy_qp) destroy_qp = need("ibv_destroy_qp");
  decltype(&ibv_wc_status_str) wc_status_str = need("ibv_wc_status_str");
  decltype(&ibv_get_async_event) get_async_event = need("ibv_get_async_event");
  decltype(&ibv_ack_async_event) ack_async_event = need("ibv_ack_async_event");
  decltype(&ibv_event_type_str) event_type_str = need("ibv_event_type_str");
  decltype(&ibv_fork_init) fork_init = need("ibv_fork_init");

  // Null in older libraries.
  /// Takes relaxed ordering, and drops it where the driver lacks it.
  decltype(&ibv_reg_mr_iova2) register_with_options = find("ibv_reg_mr_iova2", "IBVERBS_1.8");
  decltype(&ibv_reg_dmabuf_mr) register_dma_buf = find("ibv_reg_dmabuf_mr", "IBVERBS_1.12");
  decltype(&ibv_query_ece) query_ece = find("ibv_query_ece", "IBVERBS_1.10");
  decltype(&ibv_set_ece) set_ece = find("ibv_set_ece", "IBVERBS_1.10");
  /// In units of 100 Mbit/s.
  int (*query_port_speed)(ibv_context* context, std::uint32_t port,
                          std::uint64_t* speed) = find("ibv_query_port_speed", "IBVERBS_1.16");

  // Of libmlx5, for Data Direct. Null if that is older or absent.
  /// Gives the path below /sys, and fails on any device that has no such function.
  int (*data_direct_path)(ibv_context* context, char* path, std::size_t room);
  ibv_mr* (*register_mlx5_dma_buf)(ibv_pd* domain, std::uint64_t offset, std::size_t bytes,
                                   std::uint64_t address, int fd, int access, int mlx5_access);
};

/// Loads the library, once. Throws if it is not installed.
void load_verbs(const std::string& file);
/// Only after `load_verbs`.
const VerbsLibrary& verbs();

struct VerbsRelease {
  void operator()(ibv_device** list) const noexcept;
  void operator()(ibv_context* context) const noexcept;
  void operator()(ibv_pd* domain) const noexcept;
  void operator()(ibv_mr* region) const noexcept;
  void operator()(ibv_cq* queue) const noexcept;
  void operator()(ibv_qp* pair) const noexcept;
};

template <typename T>
using VerbsHandle = std::unique_ptr<T, VerbsRelease>;

}  // namespace fabscope::plugin
