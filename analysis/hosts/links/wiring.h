// The cables that a fabric has, from LLDP, the cabling file and the paths that probes find.
#pragma once

#include <optional>
#include <set>

#include "analysis/hosts/links/cabling.h"

namespace fabscope::links {

/// Link 2c leads from cable c's first end to its second, and link 2c + 1 back. The NICs' cables
/// come first, in the NICs' order, and start at the NIC. An uplink starts at its leaf.
struct Cable {
  std::array<End, 2> ends;
  double rate = 0;  ///< Bit/s; 0 if not known.
  bool is_planned = false;
  std::array<bool, 2> is_seen{};  ///< On a path, by direction.
  /// Where it ends in the cabling file, or for an uplink where it starts, if that is elsewhere.
  std::optional<End> planned{};
  std::string found_at{};  ///< Of such an uplink: the leaf that has it.
  /// Of a NIC that the file lacks: what the file has on its switch's port.
  std::optional<End> other_nic{};
  double planned_rate = 0;  ///< Of a NIC's, if its port reports less.
};

class Wiring {
 public:
  /// `firsts` are by NIC: any path from it.
  Wiring(std::vector<Nic> all, const Cabling& cabling, const std::vector<Path>& firsts);

  /// Call once, before `links_of`: these show whether switches answer from their ports' addresses.
  void learn_addressing(const std::vector<Flow>& flows, const std::vector<Path>& paths);
  /// Those between switches, as far as the path goes.
  std::vector<int> links_of(const Flow& flow, const Path& path);

  [[nodiscard]] bool is_of_nic(int cable) const { return cable < std::ssize(nics); }
  [[nodiscard]] const std::string& leaf_of(int nic) const { return cables[nic].ends[1].name; }

  std::vector<Nic> nics;
  std::vector<Cable> cables;
  std::map<std::string, std::vector<int>> leaves;  ///< With their NICs.
  std::map<std::string, std::set<int>> uplinks;    ///< By leaf: those that probes went up.
  /// By leaf: the file's uplinks that lack the address to be known by.
  std::map<std::string, std::set<std::string>> nameless_uplinks;
  bool has_cabling;

 private:
  /// `ends` may be in either order. Returns the link from the first to the second.
  int link_between(std::array<End, 2> ends);
  [[nodiscard]] std::string key_of(const End& end) const;
  [[nodiscard]] std::string other_address(const std::string& address) const;
  void add_planned(PlannedCable cable);

  Cabling between_switches_;
  bool has_port_addresses_ = false, has_point_to_point_31_ = false;
  std::map<std::string, std::string> switch_at_;  ///< By address.
  std::map<std::pair<std::string, std::string>, int> links_;
};

}  // namespace fabscope::links
