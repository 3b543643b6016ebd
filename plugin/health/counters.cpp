#include "plugin/health/counters.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <net/if.h>

#include <array>
#include <charconv>
#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "plugin/health/net_devices.h"
#include "plugin/health/vocabulary.h"
#include "plugin/sysfs.h"

namespace fabscope::plugin {
namespace {

namespace fs = std::filesystem;
using Reading = std::optional<std::uint64_t>;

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

/// Somewhere that counters are read by name.
class Place {
 public:
  virtual ~Place() = default;
  virtual void refresh() {}
  virtual Reading get(const std::string& name) = 0;
};

class Folder final : public Place {
 public:
  explicit Folder(fs::path path) : path_{std::move(path)} {}

  Reading get(const std::string& name) override {
    Descriptor& file = files_[name];
    if (!file) file = Descriptor{::open((path_ / name).c_str(), O_RDONLY | O_CLOEXEC)};
    std::array<char, 32> text{};
    const ssize_t size = ::pread(file.get(), text.data(), text.size(), 0);
    std::uint64_t value = 0;
    if (size > 0 && std::from_chars(text.data(), text.data() + size, value).ec == std::errc{}) {
      return value;
    }
    file = {};  // After a driver's reload, the same path is a new file.
    return std::nullopt;
  }

 private:
  fs::path path_;
  std::map<std::string, Descriptor> files_;
};

class DriverStatistics final : public Place {
 public:
  DriverStatistics(NetDevices& devices, std::string interface)
      : devices_{devices}, interface_{std::move(interface)} {}

  void refresh() override {
    fetch();
    // The list changes with the number of queues and with the priorities that have PFC.
    if (values_.empty() || values_.size() == count_) return;
    const std::vector<std::string> names = devices_.statistic_names(interface_);
    count_ = names.size();
    positions_.clear();
    for (std::size_t index = 0; index < count_; ++index) positions_.emplace(names[index], index);
    fetch();
  }

  Reading get(const std::string& name) override {
    const auto position = positions_.find(name);
    if (position == positions_.end() || values_.size() != count_) return std::nullopt;
    return values_[position->second];
  }

 private:
  void fetch() {
    const auto values = devices_.statistics(interface_);
    values_.assign(values.begin(), values.end());
  }

  NetDevices& devices_;
  std::string interface_;
  std::size_t count_ = 0;
  std::map<std::string, std::size_t> positions_;
  std::vector<std::uint64_t> values_;
};

class LinkStatistics final : public Place {
 public:
  LinkStatistics(NetDevices& devices, std::string interface)
      : devices_{devices}, interface_{std::move(interface)} {}

  void refresh() override { link_ = devices_.link(interface_).value_or(NetLink{}); }

  Reading get(const std::string& name) override {
    using Fields = rtnl_link_stats64;
    constexpr std::array<std::pair<std::string_view, __u64 Fields::*>, 8> fields{
        {{"tx_bytes", &Fields::tx_bytes},
         {"rx_bytes", &Fields::rx_bytes},
         {"tx_packets", &Fields::tx_packets},
         {"rx_packets", &Fields::rx_packets},
         {"tx_dropped", &Fields::tx_dropped},
         {"rx_dropped", &Fields::rx_dropped},
         {"rx_missed_errors", &Fields::rx_missed_errors},
         {"rx_crc_errors", &Fields::rx_crc_errors}}};
    if (name == "carrier_downs") return link_.carrier_downs;
    for (const auto& [known, field] : fields) {
      if (known == name && link_.statistics) return *link_.statistics.*field;
    }
    return std::nullopt;
  }

  /// Software and paravirtual devices leave the hardware's fields at zero.
  [[nodiscard]] bool is_hardware(const std::string& driver) const {
    constexpr std::array guests{"", "virtio_net", "hv_netvsc", "vif", "vmxnet3", "ena", "gve"};
    return link_.kind.empty() && !(link_.flags & IFF_LOOPBACK) &&
           std::ranges::count(guests, driver) == 0;
  }

 private:
  NetDevices& devices_;
  std::string interface_;
  NetLink link_;
};

/// One protocol in a file such as /proc/net/snmp: a line of names, and one of values.
class ProtocolStatistics final : public Place {
 public:
  ProtocolStatistics(const char* path, std::string label)
      : file_{::open(path, O_RDONLY | O_CLOEXEC)}, label_{std::move(label)} {}

  void refresh() override {
    std::string text;
    std::array<char, 8192> block{};
    for (ssize_t size = 0;
         (size = ::pread(file_.get(), block.data(), block.size(), std::ssize(text))) > 0;) {
      text.append(block.data(), static_cast<std::size_t>(size));
    }
    values_.clear();
    std::istringstream lines{text};
    for (std::string names, values; std::getline(lines, names);) {
      if (!names.starts_with(label_) || !std::getline(lines, values)) continue;
      std::istringstream name_words{names};
      std::istringstream value_words{values};
      for (std::string name, word; name_words >> name && value_words >> word;) {
        std::uint64_t value = 0;
        if (std::from_chars(word.data(), word.data() + word.size(), value).ec == std::errc{}) {
          values_[name] = value;
        }
      }
    }
  }

  Reading get(const std::string& name) override {
    const auto found = values_.find(name);
    return found == values_.end() ? std::nullopt : Reading{found->second};
  }

 private:
  Descriptor file_;
  std::string label_;
  std::map<std::string, std::uint64_t> values_;
};

fs::path device_of(const fs::path& rdma_port) { return (rdma_port / "../..").lexically_normal(); }

/// Soft-RoCE names the interface that it runs on.
std::string software_parent(const fs::path& rdma_port) {
  return read_line(device_of(rdma_port) / "parent");
}

bool is_infiniband(const fs::path& rdma_port) {
  return read_line(rdma_port / "link_layer") == "InfiniBand";
}

}  // namespace

class CounterReader::State {
 public:
  State(const CounterSource& source, NetDevices* devices)
      : own_devices_{devices ? nullptr : kernel_net_devices()} {
    const bool bypasses_kernel =
        !source.rdma_port.empty() && software_parent(source.rdma_port).empty();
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
    if (!software_parent(port).empty()) {
      origins_[Origin::rxe] = {own};
    } else if (driver.starts_with("mlx5")) {
      origins_[Origin::mlx5_ib] = {own};
      origins_[Origin::mlx5_traffic] = {standard};
    } else if (driver.starts_with("bnxt")) {
      origins_[Origin::bnxt_re] = {own};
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
  std::vector<std::string> members = physical_members(links, software_parent(rdma_port));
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
