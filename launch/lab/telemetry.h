#pragma once

#include <filesystem>
#include <fstream>

#include "launch/lab/lab.h"
#include "launch/lab/watcher.h"
#include "launch/process/scratch_folder.h"
#include "plugin/health/net_devices.h"

namespace fabscope::lab {

/// Reads the counters of the switches' ports, as a telemetry collector would.
class Telemetry {
 public:
  explicit Telemetry(const Lab& lab);

  /// Takes a last reading, and writes them all as CSV.
  void finish(const std::filesystem::path& file);

 private:
  struct Switch {
    std::string name;
    std::vector<std::pair<std::string, std::string>> ports;  ///< With what they lead to.
    std::unique_ptr<plugin::NetDevices> devices;
    plugin::netlink::Socket socket;
  };

  void sample();

  std::vector<Switch> switches_;
  /// The run's folder must stay empty until the ranks have it.
  ScratchFolder scratch_;
  std::ofstream rows_;
  std::optional<Watcher> watcher_;
};

/// Writes a leaf-spine lab's topology into `run`, and as CSV each socket that sent in the sealed
/// traces there, with the spine that its leaf now routes it over.
void describe_fabric(const Lab& lab, const std::filesystem::path& run);

}  // namespace fabscope::lab
