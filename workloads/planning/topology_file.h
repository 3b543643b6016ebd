#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "workloads/core/hardware.h"
#include "workloads/core/topology.h"
#include "workloads/input/options.h"

namespace fabscope {

/// With what multicast needs.
struct Packets : Framing {
  std::vector<int> bitstring_lengths{64, 128, 256, 512, 1024, 2048, 4096};
  int list_length = 16;  ///< The most receivers that a packet lists.
};

/// The ways that some pairs of ranks are known to take.
struct KnownPaths {
  struct Path {
    int spine, core;
    double weight;
  };

  std::string file;
  std::map<std::pair<int, int>, std::vector<Path>> by_pair;
};

enum class PathChoice : std::uint8_t { ecmp, flowlet, spray };
inline constexpr std::array<const char*, 3> path_choice_names{"ecmp", "flowlet", "spray"};

/// What only a simulation needs. What is empty follows from the links' rates.
struct Queueing {
  bool is_infiniband = false;
  Seconds link_latency{1e-6};  ///< Of a cable and the switch at its end.
  Bytes buffer{32 << 20};      ///< That a switch's ports share.
  std::optional<Bytes> headroom;
  bool has_pfc = true;
  Seconds pfc_watchdog{0.2};  ///< 0 for none.
  bool has_ecn = true;
  std::optional<Bytes> ecn_min, ecn_max;
  Seconds clock_error{1e-6};  ///< Between two hosts.
};

/// What a topology file says.
struct Scenario {
  Topology topology;
  std::vector<int> queue_pairs{1, 2, 4, 8, 16};
  Bytes flowlet{512 << 10};
  std::uint64_t seed = 0;
  Packets packets;
  std::optional<KnownPaths> paths;
  PathChoice balancing = PathChoice::ecmp;
  Queueing queueing;
  std::vector<std::string> keys;  ///< As they were given, each as key=value.
};

/// The job's own, for what the file leaves out.
struct JobFacts {
  int ranks;
  int ranks_per_host;
  std::optional<BitRate> line_rate;
};

/// These throw InputError.
class TopologyFile {
 public:
  explicit TopologyFile(std::filesystem::path path);

  /// The keys that are a job's options too.
  [[nodiscard]] Options hosts() const;
  /// `overrides` come before the file's keys, and `job` after them.
  [[nodiscard]] Scenario scenario(const JobFacts& job, const Options& overrides = {}) const;

 private:
  std::filesystem::path path_;
  Options keys_;
};

/// Writes keys, each as key=value, as a topology file. Throws std::runtime_error.
void write_topology(const std::filesystem::path& file, const std::vector<std::string>& keys);

/// Those of `TopologyFile::hosts`.
OptionSpecs host_options();

}  // namespace fabscope
