// What the model gives. Bytes are payload unless they are called something else.
#pragma once

#include "analysis/what_if/link_loads.h"
#include "analysis/what_if/replication.h"
#include "workloads/planning/prediction.h"

namespace fabscope::what_if {

struct TierLoad {
  /// The busiest link's load over the mean, idle links included.
  [[nodiscard]] std::optional<double> mmr() const {
    return mean_bytes > 0 ? std::optional{max_bytes / mean_bytes} : std::nullopt;
  }

  double mean_bytes = 0;
  double max_bytes = 0;
};

/// One way of choosing paths. Where it hashes, each figure is the mean over the draws.
struct Balancing {
  std::string name;  ///< ecmp, flowlet, spray or given.
  std::optional<int> queue_pairs{};
  int draws = 1;
  std::array<TierLoad, max_tiers> tiers{};
  /// By how much the busiest link outlasts the busiest NIC, where it does.
  Slowdowns slowdowns{};
  /// Empty without a line rate. The busiest link's time, and the phase's.
  std::optional<Seconds> link_time{}, bound{}, predicted{};
  bool is_chosen = false;  ///< By the topology file.
  /// Of the draw with the median bound; `links` only for a small fabric.
  std::size_t busiest_link = 0;
  LinkLoads links{};
};

struct PhaseModel {
  /// The share of the bisection's capacity that is used over the bound.
  [[nodiscard]] std::optional<double> bisection_use(const Balancing& balancing) const {
    const std::optional<Seconds> time = balancing.bound;
    if (!bisection_time || !time || *time <= Seconds{0}) return std::nullopt;
    return *bisection_time / *time;
  }

  std::string name;
  /// Between the fabric's halves in the busier direction, and their time at its capacity.
  std::optional<double> bisection_bytes{};
  std::optional<Seconds> bisection_time{};
  std::vector<Balancing> balancings{};
};

struct MulticastModel {
  /// These two are in both directions, with all headers. Unicast's packets are taken to be full.
  [[nodiscard]] double unicast_wire_bytes(int tier, const Packets& packets) const {
    const auto per_packet = static_cast<double>(packets.payload_bytes);
    return 2 * unicast_bytes[tier] * (1 + static_cast<double>(packets.header_bytes) / per_packet);
  }
  [[nodiscard]] static double wire_bytes(const Encoding& encoding, int tier,
                                         const Packets& packets) {
    double sum = 0;
    for (const Carried& way : encoding.tiers[tier]) {
      sum += way.payload_bytes + way.bier_bytes +
             way.packets * static_cast<double>(packets.header_bytes);
    }
    return sum;
  }

  std::string phase, collective, group;
  /// What the job sends as it is, on each tier and in each direction alike.
  std::array<double, max_tiers> unicast_bytes{};
  std::vector<Encoding> encodings{};
  /// Of the tokens, the part that was counted and then scaled up.
  double sampled_share = 1;
};

struct Model {
  Scenario scenario;
  std::vector<PhaseModel> phases{};
  struct JobTime {
    std::optional<Seconds> bound, predicted;
  };
  /// By balancing. Empty unless each phase is modelled.
  std::vector<JobTime> job{};
  std::vector<MulticastModel> multicasts{};
  std::vector<std::string> notes{};
};

}  // namespace fabscope::what_if
