#include "plugin/health/counters.h"

#include <fmt/format.h>

#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "plugin/health/places.h"
#include "plugin/health/vocabulary.h"
#include "plugin/os/sysfs.h"

namespace fabscope::plugin {
namespace {

namespace fs = std::filesystem;
using namespace places;

/// Turns a device's readings into a total that never decreases.
class Total {
 public:
  explicit Total(Range range) : range_{range} {}

  Reading add(Reading reading) {
    const std::uint64_t maximum = ~std::uint64_t{0} >> (64 - range_.bits);
    if (!reading || (range_.sticks && *reading == maximum)) return std::nullopt;
    const std::uint64_t value = *reading;
    // A driver in trouble may show zero once. Were that a reset, its return would be a huge step.
    if (value == 0 && last_ != 0 && !std::exchange(saw_zero_, true)) return total_;
    const std::uint64_t wrapped = (value - last_) & maximum;
    if (value >= last_) {
      total_ += value - last_;
    } else if (range_.bits < 64 && !range_.sticks && wrapped < largest_wrap) {
      total_ += wrapped;
    }
    last_ = value;
    saw_zero_ = false;
    return total_;
  }

 private:
  /// A decrease that would take more events than this is a reset.
  static constexpr std::uint64_t largest_wrap = 1 << 26;

  Range range_;
  std::uint64_t last_ = 0;
  std::uint64_t total_ = 0;
  bool saw_zero_ = false;
};

fs::path device_of(const fs::path& rdma_port) { return (rdma_port / "../..").lexically_normal(); }

bool is_infiniband(const fs::path& rdma_port) {
  return read_line(rdma_port / "link_layer") == "InfiniBand";
}

}  // namespace

class CounterReader::State {
 public:
  State(const CounterSource& source, NetDevices* devices)
      : own_devices_{devices ? nullptr : kernel_net_devices()} {
    const bool bypasses_kernel =
        !source.rdma_port.empty() && software_parent(device_of(source.rdma_port)).empty();
    if (!source.rdma_port.empty()) add_rdma_port(source.rdma_port);
    for (const std::string& name : source.interfaces) {
      add_interface(devices ? *devices : *own_devices_, name, bypasses_kernel);
    }
    if (source.with_tcp) {
      origins_[Origin::tcp] = {make<ProtocolStatistics>("/proc/thread-self/net/snmp", "Tcp:")};
      origins_[Origin::tcp_extended] = {
          make<ProtocolStatistics>("/proc/thread-self/net/netstat", "TcpExt:")};
    }
    // A sum over some of a bond's members would pass for the whole.
    std::erase_if(origins_, [&](const auto& entry) {
      return of_interfaces_.contains(entry.first) &&
             entry.second.size() != source.interfaces.size();
    });
    for (const Word& word : vocabulary()) {
      if (std::ranges::any_of(word.spellings, [&](const auto& each) { return bind(each); })) {
        names.push_back(word.name);
      }
    }
  }

  std::vector<Reading> read() {
    for (Place* place : used_) place->refresh();
    std::vector<Reading> values;
    values.reserve(sums_.size());
    for (std::vector<Term>& terms : sums_) {
      std::uint64_t sum = 0;
      bool complete = true;
      for (Term& term : terms) {
        const Reading value = term.total.add(term.place->get(term.name));
        sum += value.value_or(0) * term.scale;
        complete = complete && value;
      }
      values.push_back(complete ? Reading{sum} : std::nullopt);
    }
    return values;
  }

  std::vector<std::string> names;
  std::chrono::milliseconds refresh_interval{0};

 private:
  struct Term {
    Place* place;
    std::string name;
    std::uint64_t scale;
    Total total;
  };

  template <typename Kind, typename... Arguments>
  Kind* make(Arguments&&... arguments) {
    places_.push_back(std::make_unique<Kind>(std::forward<Arguments>(arguments)...));
    places_.back()->refresh();
    return static_cast<Kind*>(places_.back().get());
  }

  void add_rdma_port(const fs::path& port) {
    Place* standard = make<Folder>(port / "counters");
    Place* own = make<Folder>(port / "hw_counters");
    const std::string driver = resolve(device_of(port) / "device/driver").filename();
    if (is_infiniband(port)) origins_[Origin::infiniband] = {standard};
    if (!software_parent(device_of(port)).empty()) {
      origins_[Origin::rxe] = {own};
    } else if (driver.starts_with("mlx5")) {
      origins_[Origin::mlx5_ib] = {own};
      origins_[Origin::mlx5_traffic] = {standard};
    } else if (driver.starts_with("bnxt")) {
      origins_[Origin::bnxt_re] = {own};
      refresh_interval = std::chrono::seconds{1};
    } else if (driver == "ice" || driver == "idpf") {
      origins_[Origin::irdma] = {own};
    }
  }

  void add_interface(NetDevices& devices, const std::string& name, bool bypasses_kernel) {
    const auto add = [&](Origin origin, Place* place) {
      origins_[origin].push_back(place);
      of_interfaces_.insert(origin);
    };
    auto* link = make<LinkStatistics>(devices, name);
    add(Origin::link, link);
    if (!bypasses_kernel) add(Origin::link_traffic, link);

    const std::string driver = devices.driver(name);
    if (driver == "mlx5_core") {
      Place* own = make<DriverStatistics>(devices, name);
      add(Origin::mlx5_function, own);
      // A virtual function lists the port's counters too, and they stay at zero.
      if (own->get("rx_packets_phy") > 0U || own->get("tx_packets_phy") > 0U) {
        add(Origin::mlx5_port, own);
      }
    } else if (driver == "bnxt_en") {
      add(Origin::bnxt_en, make<DriverStatistics>(devices, name));
      refresh_interval = std::chrono::seconds{1};
    } else if (driver == "ice") {
      add(Origin::ice, make<DriverStatistics>(devices, name));
    } else if (link->is_hardware(driver)) {
      add(Origin::link_hardware, link);
    }
  }

  /// Adds a counter, if the port has every part of it.
  bool bind(const Spelling& spelling) {
    const auto places = origins_.find(spelling.origin);
    if (places == origins_.end()) return false;
    std::vector<Term> terms;
    std::istringstream parts{spelling.names};
    for (std::string name; std::getline(parts, name, '+');) {
      for (Place* place : places->second) {
        if (!place->get(name)) return false;
        terms.push_back({place, name, spelling.scale, Total{spelling.range}});
      }
    }
    used_.insert(places->second.begin(), places->second.end());
    sums_.push_back(std::move(terms));
    return true;
  }

  std::unique_ptr<NetDevices> own_devices_;
  std::vector<std::unique_ptr<Place>> places_;
  std::map<Origin, std::vector<Place*>> origins_;
  std::set<Origin> of_interfaces_;
  std::set<Place*> used_;
  std::vector<std::vector<Term>> sums_;
};

CounterReader::CounterReader(const CounterSource& source)
    : state_{std::make_unique<State>(source, nullptr)} {}
CounterReader::CounterReader(const CounterSource& source, NetDevices& devices)
    : state_{std::make_unique<State>(source, &devices)} {}
CounterReader::CounterReader(CounterReader&&) noexcept = default;
CounterReader& CounterReader::operator=(CounterReader&&) noexcept = default;
CounterReader::~CounterReader() = default;

const std::vector<std::string>& CounterReader::names() const { return state_->names; }
std::vector<Reading> CounterReader::read() { return state_->read(); }
std::chrono::milliseconds CounterReader::refresh_interval() const {
  return state_->refresh_interval;
}

CounterSource rdma_counter_source(const fs::path& rdma_port, NetDevices& devices) {
  if (is_infiniband(rdma_port)) return {rdma_port};
  const std::vector<NetLink> links = devices.links();
  std::vector<std::string> members = physical_members(links, software_parent(device_of(rdma_port)));
  // The first GIDs are those of the port's own interface, or of its bond. In a container they
  // may be unreadable, and a later one names the interface that it was given.
  for (int index = 0; members.empty() && index < 256; ++index) {
    members =
        physical_members(links, read_line(rdma_port / fmt::format("gid_attrs/ndevs/{}", index)));
  }
  return {rdma_port, members};
}

CounterSource rdma_counter_source(const fs::path& rdma_port) {
  return rdma_counter_source(rdma_port, *kernel_net_devices());
}

CounterSource interface_counter_source(const std::string& name) {
  return {{}, physical_members(kernel_net_devices()->links(), name)};
}

}  // namespace fabscope::plugin
