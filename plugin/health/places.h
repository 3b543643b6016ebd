// The places where the kernel and the drivers show counters.
#pragma once

#include <fcntl.h>
#include <net/if.h>

#include <array>
#include <charconv>
#include <filesystem>
#include <map>
#include <sstream>

#include "plugin/health/net_devices.h"

namespace fabscope::plugin::places {

using Reading = std::optional<std::uint64_t>;

/// Somewhere that counters are read by name.
class Place {
 public:
  virtual ~Place() = default;
  virtual void refresh() {}
  virtual Reading get(const std::string& name) = 0;
};

class Folder final : public Place {
 public:
  explicit Folder(std::filesystem::path path) : path_{std::move(path)} {}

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
  std::filesystem::path path_;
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
    constexpr std::array others{"", "ena", "gve"};
    return link_.kind.empty() && !(link_.flags & IFF_LOOPBACK) && !is_paravirtual(driver) &&
           std::ranges::count(others, driver) == 0;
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

}  // namespace fabscope::plugin::places
