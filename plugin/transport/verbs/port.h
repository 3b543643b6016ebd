#pragma once

#include <mutex>
#include <tuple>

#include "plugin/settings.h"
#include "plugin/transport/transport.h"
#include "plugin/transport/verbs/library.h"

namespace fabscope::plugin {

/// An active port of an RDMA device, with its protection domain. Shared by all threads.
class Port {
 public:
  /// The active ports that the settings admit. Throws if there are none, saying why.
  static std::vector<std::unique_ptr<Port>> find(const TransportSettings& settings);

  Port(std::shared_ptr<ibv_context> context, std::uint8_t number, const ibv_port_attr& attributes,
       const TransportSettings& settings);

  /// Connections that register the same range alike share one region, so its pages count once
  /// against the limit on locked memory.
  std::shared_ptr<ibv_mr> register_memory(const MemoryRange& range, int access);

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] std::string name() const;
  [[nodiscard]] ibv_context* context() const { return context_.get(); }
  [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
  [[nodiscard]] std::uint8_t number() const { return number_; }
  [[nodiscard]] const ibv_port_attr& attributes() const { return attributes_; }
  [[nodiscard]] bool is_roce() const { return attributes_.link_layer == IBV_LINK_LAYER_ETHERNET; }
  [[nodiscard]] int gid_index() const { return gid_index_; }
  [[nodiscard]] const ibv_gid& gid() const { return gid_; }

 private:
  [[nodiscard]] int find_roce_v2_gid() const;
  [[nodiscard]] bool takes_dma_buf() const;
  [[nodiscard]] Device describe() const;

  std::shared_ptr<ibv_context> context_;
  VerbsHandle<ibv_pd> domain_;
  std::uint8_t number_;
  ibv_port_attr attributes_;
  int gid_index_ = 0;
  ibv_gid gid_{};
  Device device_;

  std::mutex regions_mutex_;
  std::map<std::tuple<std::byte*, std::size_t, int>, std::weak_ptr<ibv_mr>> regions_;
};

}  // namespace fabscope::plugin
