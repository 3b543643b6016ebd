#pragma once

#include <set>

#include "analysis/report.h"
#include "analysis/trace/rank_trace.h"

namespace fabscope {

/// The NICs of a run: which ranks use which, how fast they are, and what crosses their ports.
class Network {
 public:
  void add_rank(int rank, const trace::RankTrace& trace);
  /// Call once, after the last rank.
  void finish();

  [[nodiscard]] int hosts() const { return static_cast<int>(hosts_.size()); }
  [[nodiscard]] std::vector<Nic> nics() const;
  [[nodiscard]] const Nic& nic(int index) const { return nics_[index].nic; }

  /// The NIC whose port a connection's bytes cross. On a local connection nothing does,
  /// but on a single host that is the path under test, so there it counts, except in the lab.
  [[nodiscard]] std::optional<int> nic_of(int rank, int connection) const;

  /// A port that negotiated less than most of its model is held to their rate.
  /// B_acc: the rank's NICs, each shared evenly among its users. The lowest and the highest.
  [[nodiscard]] std::optional<std::pair<BitRate, BitRate>> line_rates() const { return range_; }
  /// Only if `line_rates` is known: what a NIC carries, and what a rank's NICs do when it has them
  /// to itself.
  [[nodiscard]] BitRate nic_rate(int nic) const { return {nics_[nic].rate}; }
  [[nodiscard]] BitRate peak_rate(int rank) const { return {ranks_.at(rank).peak_rate}; }

  [[nodiscard]] bool rate_was_given() const { return given_.has_value(); }
  /// Whether some bytes of a single-host run never left for a wire.
  [[nodiscard]] bool is_loopback() const { return hosts() == 1 && any_local_; }

 private:
  struct Link {
    std::int32_t device;
    bool local;
    std::optional<int> nic;
  };
  struct RankState {
    std::string host;
    std::vector<Nic> devices;
    std::vector<Link> links;
    std::set<int> nics;
    double peak_rate = 0;
    std::int64_t gpus = 1;  ///< A traced process may drive several.
  };
  struct NicState {
    Nic nic;
    double rate = 0;  ///< 0 if unknown.
  };

  [[nodiscard]] double expected_rate(const Nic& device) const;
  void assign_nics(const std::vector<int>& ranks);
  void share_rates(const std::vector<int>& ranks, std::vector<double>& rates);

  std::map<int, RankState> ranks_;
  std::map<std::string, std::vector<int>> hosts_;
  std::vector<NicState> nics_;
  std::map<std::string, std::map<double, int>> port_rates_;  ///< How many of each model have each.
  std::optional<double> given_;
  bool in_lab_ = false;
  bool any_local_ = false;
  std::optional<std::pair<BitRate, BitRate>> range_;
};

}  // namespace fabscope
