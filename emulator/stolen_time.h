#pragma once

#include <cstdint>
#include <istream>
#include <map>
#include <string>

namespace fabscope {

/// How long a hypervisor has kept each of this host's CPUs from running.
class StolenTime {
 public:
  static StolenTime now();
  /// From the text of /proc/stat.
  explicit StolenTime(std::istream& statistics);

  /// Of the CPU that lost most.
  [[nodiscard]] std::int64_t most_ns_since(const StolenTime& before) const;

 private:
  std::map<std::string, std::int64_t> ticks_;
};

}  // namespace fabscope
