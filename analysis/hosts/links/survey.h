// Loads every link in each direction, and tries those that fall short again by other ways.
#pragma once

#include <functional>

#include "analysis/hosts/links/marks.h"
#include "analysis/hosts/links/routes.h"

namespace fabscope::links {

/// Flows that took one path together, and so filled it.
struct Load {
  std::vector<Route*> routes{};
  int target = none;  ///< The link that it was made for.
  std::vector<Delivery> deliveries{};
};

/// What a link carried in one load.
struct Reading {
  const Load* load;
  Delivery sum;
  double share;             ///< Of the predicted rate, or without one each flow's bit/s.
  bool is_predicted;        ///< Its own rate is known, and so is what it should carry.
  std::vector<int> links;   ///< All that those flows crossed.
  bool is_partial = false;  ///< They could not have filled it.
};

class Survey {
 public:
  struct Settings {
    Marks marks;
    Cabling cabling;
    int max_flows = INT32_MAX;  ///< At once, since the lab's CPUs carry all its packets.
  };

  /// Does it all. `say` hears of the progress.
  Survey(Fabric& fabric, const Settings& settings, const std::function<void(std::string)>& say);

  [[nodiscard]] const Wiring& wiring() const { return routes.wiring; }
  [[nodiscard]] bool is_lossy(const Delivery& delivery) const;
  /// The first that passed, or else the fastest. Null if it was never loaded.
  [[nodiscard]] const Reading* best(int link) const;
  [[nodiscard]] double of_peers(int link, const Reading& reading) const;
  [[nodiscard]] bool fails(int link) const { return failing_.contains(link); }
  /// Of a leaf's NICs' rates, the least that its uplinks can carry; 1 at most.
  [[nodiscard]] double uplink_share() const;

  Marks marks;
  Routes routes;
  std::map<int, std::vector<Reading>> readings;  ///< By link.
  std::map<int, Echo> echoes;                    ///< By cable.
  int rounds = 0;

 private:
  struct Plan;

  [[nodiscard]] bool passes(int link, const Reading& reading) const;
  void judge();
  [[nodiscard]] std::vector<int> needy();
  [[nodiscard]] std::size_t flows_to_fill(int link) const;
  /// Of the links between switches, as far as it is known.
  [[nodiscard]] double least_rate(const Route& route) const;
  /// Lower for a route that tells more of the link.
  [[nodiscard]] int doubt(const Route& route, int link) const;
  [[nodiscard]] Load load_for(int link, const Plan& plan);
  [[nodiscard]] std::vector<Load> plan_round(const std::vector<int>& links);
  void run(std::vector<Load> loads);
  void add_reading(int link, const Load& load, std::size_t first, std::size_t count);
  /// Probes the uplinks of failing cables, with or without these flows.
  Round run_with_echoes(const std::vector<Flow>& flows);

  Fabric& fabric_;
  int max_flows_;
  std::deque<Load> loads_;
  std::map<int, int> attempts_;
  std::map<int, std::size_t> most_flows_;
  std::set<int> failing_, passed_;
  std::array<double, 2> usual_share_{};  ///< Of NICs' links, and of those between switches.
};

}  // namespace fabscope::links
