// Finds flows whose paths are known, for the survey to choose from.
#pragma once

#include <deque>

#include "analysis/hosts/links/wiring.h"

namespace fabscope::links {

struct Route {
  Flow flow;
  std::vector<int> uplinks{};  ///< The links between switches that it crosses.
  bool is_known = true;        ///< Otherwise it may cross any.
  bool is_used = false;
  /// Those that its acknowledgements cross, once that has been traced.
  std::optional<std::vector<int>> way_back{};
  bool is_way_back_silent = false;
};

class Routes {
 public:
  Routes(Fabric& fabric, const Cabling& cabling);

  /// Gives each NIC a new partner on its own leaf, and one on another with many paths to it.
  void discover();
  /// Returns whether any of them had not been traced.
  bool trace_back(const std::vector<Route*>& routes);
  /// Between switches, only routes whose paths are known.
  [[nodiscard]] const std::vector<Route*>& across(int link) { return by_link_[link]; }

  Wiring wiring;
  int passes = 0;
  std::int64_t traced = 0;
  bool are_rails_joined = true;
  /// By cable: a flow whose second hop it leads to.
  std::map<int, Flow> up_by;
  /// By leaf: the paths that were traced from it, and those that ended without a second hop.
  std::map<std::string, std::array<int, 2>> paths_and_silent;

 private:
  static Wiring first_look(Fabric& fabric, const Cabling& cabling);
  int next_label() { return 1 + labels_++ % 16'000; }
  Route& add(Route route);
  /// For each NIC, one on another leaf.
  [[nodiscard]] std::vector<Flow> far_pairs(bool across_rails) const;
  std::vector<Path> trace(std::vector<Flow>& flows);
  void add_paths(const std::vector<Flow>& flows, const std::vector<Path>& paths);

  Fabric& fabric_;
  int labels_ = 0;
  std::deque<Route> routes_;
  std::map<int, std::vector<Route*>> by_link_;
  std::map<std::pair<std::string, std::string>, int> lengths_;  ///< Of paths, by their leaves.
};

}  // namespace fabscope::links
