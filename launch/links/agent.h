// A rank of the test of every link. It has one NIC, and does what the first rank asks.
#pragma once

#include "launch/links/flow_ends.h"
#include "launch/links/probes.h"
#include "launch/links/request.h"
#include "plugin/settings.h"

namespace fabscope::links {

class Agent {
 public:
  /// Throws if its host has no such rail.
  Agent(const Request& request, const Request::Host& host, int rail);

  /// `order` has `do`, which is describe, trace, listen, connect or run.
  nlohmann::json obey(const nlohmann::json& order);

 private:
  void identify();
  [[nodiscard]] Nic describe();
  [[nodiscard]] std::vector<Path> trace(const std::vector<Prober::Target>& targets) const;
  nlohmann::json run(const std::vector<Prober::Target>& targets, bool has_flows);
  /// The port's, by fabscope's names.
  std::map<std::string, double> counters();

  const Request& request_;
  const Request::Host& host_;
  plugin::TransportSettings settings_;
  std::unique_ptr<plugin::Transport> transport_;
  Nic nic_;
  bool is_tcp_ = false, is_infiniband_ = false;
  std::optional<plugin::CounterReader> reader_;
  std::map<std::string, double> first_counters_;
  std::optional<Prober> prober_;
  std::optional<FlowEnds> ends_;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Prober::Target, address, label, hops)

}  // namespace fabscope::links
