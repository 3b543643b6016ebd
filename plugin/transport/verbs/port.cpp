#include "plugin/transport/verbs/port.h"

#include <fmt/format.h>

#include <map>

#include "plugin/error.h"
#include "plugin/health/rdma_ports.h"
#include "plugin/transport/verbs/port_description.h"

namespace fabscope::plugin {
namespace {

Gid required_gid(const std::filesystem::path& folder, const std::string& port, bool is_roce,
                 const GidWish& wish) {
  const std::vector<Gid> table = read_gids(folder);
  if (const Gid* gid = choose_gid(table, is_roce, wish)) return *gid;
  std::string problem = "at all. Give its interface an address";
  if (!is_roce) {
    problem = "at all. Check the subnet manager";
  } else if (wish.index >= 0) {
    problem = fmt::format("at index {}. Correct or unset NCCL_IB_GID_INDEX", wish.index);
  } else if (wish.prefix_bits > 0) {
    problem = "in NCCL_IB_ADDR_RANGE. Correct or unset it";
  }
  throw Error{abi::Result::system_error, fmt::format("{} has no GID {}.", port, problem)};
}

}  // namespace

std::vector<std::unique_ptr<Port>> Port::open(const std::vector<HostPort>& rails,
                                              const TransportSettings& settings) {
  load_verbs(settings.verbs.library);
  int count = 0;
  const VerbsHandle<ibv_device*> list{verbs().get_device_list(&count)};
  const std::span devices{list.get(), list ? static_cast<std::size_t>(count) : 0};

  std::map<std::string, std::shared_ptr<Adapter>> adapters;
  std::vector<std::unique_ptr<Port>> ports;
  for (const HostPort& rail : rails) {
    std::shared_ptr<Adapter>& adapter = adapters[rail.device];
    for (ibv_device* device : devices) {
      if (!adapter && rail.device == device->name) adapter = Adapter::open(*device);
    }
    const auto number = static_cast<std::uint8_t>(rail.number);
    ibv_port_attr attributes{};
    if (!adapter || verbs().query_port(adapter->context(), number, &attributes) != 0) {
      throw Error{abi::Result::system_error,
                  fmt::format("libibverbs cannot open {}. Install its provider (package "
                              "ibverbs-providers), and give a container /dev/infiniband.",
                              rail.name())};
    }
    ports.push_back(std::make_unique<Port>(adapter, number, attributes, settings));
  }
  return ports;
}

Port::Port(std::shared_ptr<Adapter> adapter, std::uint8_t number, const ibv_port_attr& attributes,
           const TransportSettings& settings)
    : adapter_{std::move(adapter)},
      settings_{settings},
      number_{number},
      attributes_{attributes},
      gid_{required_gid(rdma_port_folder(settings.sysfs, adapter_->name(), number), name(),
                        is_roce(), settings.verbs.gid)},
      regions_{adapter_->context(), name(), settings.verbs},
      device_{describe_port(*adapter_, number, attributes, gid_)} {
  device_.force_flush = settings.force_flush;
  device_.dma_buf = !device_.pci_path.empty() && regions_.takes_dma_buf();
  if (const std::string& path = regions_.data_direct_path(); !path.empty()) {
    // NCCL must see the function that is beside the GPU. Completions come by the other one, and
    // so can overtake the data.
    device_.pci_path = settings.sysfs + path;
    device_.force_flush = true;
  }
  device_.max_connections = std::max(1, device_.max_connections / settings.verbs.queue_pairs);
  if (settings.timestamps) device_.clock = adapter_->clock();
  if (device_.clock && !device_.clock->read) device_.clock->read = loopback_clock(*this);
  if (device_.clock && !device_.clock->read) device_.clock.reset();
}

std::string Port::name() const { return fmt::format("{}:{}", adapter_->name(), number_); }

}  // namespace fabscope::plugin
