#pragma once

#include "analysis/analyzers/common/network.h"
#include "analysis/diagnosis/intervals.h"

namespace fabscope::causes {

inline constexpr int none = -1;

struct Port {
  std::string host, device;
  int number = none;
  std::vector<int> ranks;
  double bytes_per_ns = 0;  ///< With headers; 0 if unknown.
  /// Header bytes for each byte of payload, in full packets.
  std::optional<double> headers;
  Nic nic{};                          ///< As it describes itself.
  std::array<double, 2> job_bytes{};  ///< Sent and received.
  int owner = none;                   ///< The rank that has most of them.

  /// The least time in which it carries so much payload. Its rate must be known.
  [[nodiscard]] double wire_ns(double bytes) const {
    return bytes * (1 + headers.value_or(0)) / bytes_per_ns;
  }
};

/// Where each rank runs, and the ports that its bytes cross.
class Places {
 public:
  explicit Places(const Network& network) : network_{network} {}

  /// Returns each connection's port, or `none`.
  std::vector<int> add_rank(int rank, const trace::RankTrace& trace);
  /// Call once, after the last rank.
  void finish();
  /// Where no line rate is known, every port is held to this one.
  void assume_rate(double bytes_per_ns);

  [[nodiscard]] const std::vector<Port>& ports() const { return ports_; }
  /// The first that the rank uses, or `none`.
  [[nodiscard]] int port_of(int rank) const;
  /// The rank's ports as one.
  [[nodiscard]] Port all_ports_of(int rank) const;
  [[nodiscard]] std::string host_of(int rank) const;
  /// What to add to its times for Unix times, if its trace has a wall clock.
  [[nodiscard]] std::optional<std::int64_t> unix_offset_ns(int rank) const {
    return ranks_.at(rank).unix_offset_ns;
  }
  /// When each rank's process stood still, in order, on its own clock.
  [[nodiscard]] const std::map<int, std::vector<Interval>>& stalls() const { return stalls_; }
  /// That of most ports.
  [[nodiscard]] int usual_mtu() const { return usual_mtu_; }
  [[nodiscard]] bool is_tcp() const { return is_tcp_; }
  [[nodiscard]] bool has_line_rate() const { return network_.line_rates().has_value(); }
  [[nodiscard]] bool has_rates() const { return has_line_rate() || rate_is_assumed_; }
  /// Whether anything but memory lies between the ranks.
  [[nodiscard]] bool has_links() const { return !network_.is_loopback(); }
  [[nodiscard]] bool ranks_share_cpus() const { return ranks_share_cpus_; }
  /// What the lab's shaper lets through an idle link at once.
  [[nodiscard]] std::int64_t burst_bytes() const { return burst_bytes_; }

  /// A finding at a rank, and at one of the ports unless that is `none`.
  [[nodiscard]] Finding finding_at(Cause cause, int rank, int port) const;

 private:
  struct RankPlace {
    std::string host;
    std::set<int> ports;
    std::optional<std::int64_t> unix_offset_ns;
  };

  const Network& network_;
  std::vector<Port> ports_;
  std::map<int, int> port_by_key_;
  std::map<int, RankPlace> ranks_;
  std::map<int, std::vector<Interval>> stalls_;
  std::vector<double> owners_bytes_;
  int usual_mtu_ = 0;
  bool is_tcp_ = false;
  bool rate_is_assumed_ = false;
  bool ranks_share_cpus_ = false;
  std::int64_t burst_bytes_ = 0;
};

/// Like "rank 5's link (mlx5_1 on host1)", with the others that nothing tells from it.
std::string link_of(const Finding& finding);

}  // namespace fabscope::causes
