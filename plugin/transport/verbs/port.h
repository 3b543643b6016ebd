#pragma once

#include "plugin/transport/verbs/adapter.h"
#include "plugin/transport/verbs/regions.h"

namespace fabscope::plugin {

/// An active port of an RDMA device. Shared by all threads.
class Port {
 public:
  /// Throws if one cannot be used, saying why.
  static std::vector<std::unique_ptr<Port>> open(const std::vector<HostPort>& rails,
                                                 const TransportSettings& settings);

  /// `settings` must outlive it.
  Port(std::shared_ptr<Adapter> adapter, std::uint8_t number, const ibv_port_attr& attributes,
       const TransportSettings& settings);

  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] std::string name() const;
  [[nodiscard]] Adapter& adapter() const { return *adapter_; }
  [[nodiscard]] Regions& regions() { return regions_; }
  [[nodiscard]] const TransportSettings& settings() const { return settings_; }
  [[nodiscard]] std::uint8_t number() const { return number_; }
  [[nodiscard]] const ibv_port_attr& attributes() const { return attributes_; }
  [[nodiscard]] bool is_roce() const { return attributes_.link_layer == IBV_LINK_LAYER_ETHERNET; }
  [[nodiscard]] const Gid& gid() const { return gid_; }

 private:
  std::shared_ptr<Adapter> adapter_;
  const TransportSettings& settings_;
  std::uint8_t number_;
  ibv_port_attr attributes_;
  Gid gid_;
  Regions regions_;
  Device device_;
};

/// Reads the clock of a device that stamps its completions but does not show its clock, as mlx5
/// does not with pages above 4 KiB. A reading is the stamp of an empty write from the port to
/// itself, and so takes microseconds. The port must outlive it. Empty if the device refuses.
std::function<std::optional<std::uint64_t>()> loopback_clock(Port& port);

}  // namespace fabscope::plugin
