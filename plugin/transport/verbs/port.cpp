#include "plugin/transport/verbs/port.h"

#include <fmt/format.h>

#include "plugin/error.h"
#include "plugin/transport/verbs/port_description.h"

namespace fabscope::plugin {
namespace {

Error no_port(const std::string& reason) { return {abi::Result::system_error, reason}; }

}  // namespace

std::vector<std::unique_ptr<Port>> Port::find(const TransportSettings& settings) {
  const NameFilter& filter = settings.verbs.ports;
  if (settings.verbs.disabled) throw no_port("NCCL_IB_DISABLE is set.");
  load_verbs(settings.verbs.library);
  int count = 0;
  const VerbsHandle<ibv_device*> list{verbs().get_device_list(&count)};
  if (!list || count == 0) throw no_port("this host has no RDMA device (see `ibv_devinfo`).");

  std::vector<std::unique_ptr<Port>> ports;
  for (ibv_device* device : std::span{list.get(), static_cast<std::size_t>(count)}) {
    // iWARP has no RDMA WRITE with immediate, and EFA no reliable connections.
    if (device->transport_type != IBV_TRANSPORT_IB) continue;
    const std::shared_ptr<Adapter> adapter = Adapter::open(*device);
    for (int index = 1; adapter && index <= adapter->limits().phys_port_cnt; ++index) {
      const auto number = static_cast<std::uint8_t>(index);
      ibv_port_attr attributes{};
      if (filter.admits(device->name, number) &&
          verbs().query_port(adapter->context(), number, &attributes) == 0 &&
          attributes.state == IBV_PORT_ACTIVE) {
        ports.push_back(std::make_unique<Port>(adapter, number, attributes, settings));
      }
    }
  }
  if (!ports.empty()) return ports;
  throw no_port(filter.empty()
                    ? "no InfiniBand or RoCE port is active (see `ibv_devinfo`)."
                    : fmt::format("no active port matches NCCL_IB_HCA={} (see `ibv_devinfo`).",
                                  filter.text()));
}

Port::Port(std::shared_ptr<Adapter> adapter, std::uint8_t number, const ibv_port_attr& attributes,
           const TransportSettings& settings)
    : adapter_{std::move(adapter)},
      settings_{settings},
      number_{number},
      attributes_{attributes},
      gid_{choose_gid(*adapter_, number, attributes, settings.verbs.gid)},
      regions_{adapter_->context(), name(), settings.verbs},
      device_{describe_port(*adapter_, number, attributes, gid_)} {
  device_.force_flush = settings.force_flush;
  device_.dma_buf = !device_.pci_path.empty() && regions_.takes_dma_buf();
  device_.max_connections = std::max(1, device_.max_connections / settings.verbs.queue_pairs);
  if (settings.timestamps) device_.clock = adapter_->clock();
}

std::string Port::name() const { return fmt::format("{}:{}", adapter_->name(), number_); }

}  // namespace fabscope::plugin
