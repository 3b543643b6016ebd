#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "analysis/what_if/topology.h"

namespace fabscope::what_if {

/// What multicast packets are like.
struct Packets {
  std::int64_t payload_bytes = 4096;  ///< The most in one.
  /// Those that unicast has too: RoCE v2 on IPv4, with Ethernet's preamble and gap.
  std::int64_t header_bytes = 82;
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

/// What a topology file says.
struct Scenario {
  Topology topology;
  std::vector<int> queue_pairs{1, 2, 4, 8, 16};
  Bytes flowlet{512 << 10};
  std::uint64_t seed = 0;
  Packets packets;
  std::optional<KnownPaths> paths;
};

/// The job's own, for what the file leaves out.
struct JobFacts {
  int ranks;
  int ranks_per_host;
  std::optional<BitRate> line_rate;
};

/// Throws InputError.
Scenario read_scenario(const std::filesystem::path& path, const JobFacts& job);

}  // namespace fabscope::what_if
