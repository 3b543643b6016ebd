// How often BIER (RFC 8279) copies a packet onto each tier of a fabric.
#pragma once

#include <span>
#include <vector>

#include "workloads/planning/topology_file.h"

namespace fabscope::what_if {

/// Summed over all links of a tier, in one direction.
struct Carried {
  double packets = 0;
  double payload_bytes = 0;
  double bier_bytes = 0;  ///< Of BIER's headers.
};

/// A way of naming a packet's receivers, and what the fabric carries with it.
struct Encoding {
  int bitstring_length = 0;  ///< 0 for a list of identifiers.
  int sets = 0;
  std::array<std::array<Carried, 2>, max_tiers> tiers{};  ///< Up, and down.
};

/// Some ranks, as runs of neighbouring ports. A port's number is also its BFR-id, less one.
class Receivers {
 public:
  struct Run {
    int begin, end;
  };

  explicit Receivers(const Topology& topology);

  /// A rank may be named more than once.
  void assign(std::span<const int> ranks);

  /// With PXN each rail's are apart, since each has a sender of its own.
  [[nodiscard]] const std::vector<std::vector<Run>>& by_rail() const { return by_rail_; }

 private:
  const Topology& topology_;
  std::vector<std::pair<int, int>> sorted_;
  std::vector<std::vector<Run>> by_rail_;
};

class Replication {
 public:
  /// Lengths that would need more than BIER's 256 sets, or are longer than one that covers all
  /// ports, are left out. The list comes last.
  Replication(const Topology& topology, const Packets& packets);

  /// Counts `packets` with `bytes` in all from `source` to those of `receivers` on other hosts.
  void add(int source, const Receivers& receivers, double packets, double bytes);

  [[nodiscard]] const std::vector<Encoding>& encodings() const { return encodings_; }

 private:
  void leave_out_host(std::span<const Receivers::Run> runs);
  void count(Encoding& encoding, int leaf, double packets, double bytes) const;

  const Topology& topology_;
  int list_length_;
  int identifier_bytes_;
  std::vector<Encoding> encodings_;
  std::vector<int> own_ports_;
  std::vector<Receivers::Run> runs_;
};

}  // namespace fabscope::what_if
