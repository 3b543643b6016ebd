#pragma once

#include <cstdint>
#include <istream>
#include <map>

namespace fabscope {

/// How long a hypervisor has kept each of this host's CPUs from running.
class StolenTime {
 public:
  /// Of those that this thread may run on.
  static StolenTime now();
  /// From the text of /proc/stat.
  explicit StolenTime(std::istream& statistics);

  /// Of the CPU that lost most.
  [[nodiscard]] std::int64_t max_ns_since(const StolenTime& before) const;

 private:
  std::map<int, std::int64_t> ticks_;
};

}  // namespace fabscope
