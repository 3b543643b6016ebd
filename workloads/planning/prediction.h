// How long an operation takes on a healthy cluster. docs/planning.md explains each parameter.
#pragma once

#include <algorithm>
#include <map>

#include "workloads/core/collective.h"
#include "workloads/core/hardware.h"

namespace fabscope {

/// How a group's members lie on hosts.
struct GroupShape {
  static GroupShape even(int ranks, int hosts) {
    return {ranks, hosts, std::max(1, ranks / hosts), divide_up(ranks, hosts)};
  }

  int ranks = 1;
  int hosts = 1;
  int rails = 1;      ///< The fewest members on a host. Each brings its NIC.
  int max_local = 1;  ///< The most.
};

struct Prediction {
  /// `slowdown` is by how much the links between the switches hold the NICs back.
  [[nodiscard]] Seconds time(double slowdown = 1) const {
    return latency + std::max(nic * slowdown, nvlink);
  }

  Algorithm algorithm = Algorithm::direct;
  std::string_view protocol{};
  Seconds latency{0};
  Seconds nic{0};  ///< For which the busiest is busy; 0 if the line rate is not known.
  Seconds nvlink{0};
};

/// By phase, kind of operation and group.
using Slowdowns = std::map<std::tuple<std::string, std::string, std::string>, double, std::less<>>;
double slowdown_of(const Slowdowns& slowdowns, std::string_view phase, std::string_view kind,
                   std::string_view group);

/// By the algorithm and protocol that are fastest, which is how NCCL chooses.
Prediction predict(Collective kind, Bytes size, const GroupShape& shape, const Hardware& hardware);

/// Messages that go at once.
struct MessageBytes {
  double on_nic = 0, on_nvlink = 0;  ///< The busiest, in one direction.
  double for_one_peer = 0;           ///< The most for a peer on another host.
  int hosts = 2;                     ///< Of their group.
};
Prediction predict_messages(const MessageBytes& bytes, const Hardware& hardware);

}  // namespace fabscope
