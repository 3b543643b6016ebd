// What `fabscope accept` is asked to test, checked before anything starts.
#pragma once

#include "analysis/hosts/links/cabling.h"
#include "analysis/hosts/links/marks.h"
#include "analysis/hosts/listed_host.h"
#include "analysis/render/json_values.h"
#include "launch/commands/commands.h"
#include "launch/lab/experiment.h"
#include "workloads/planning/topology_file.h"

namespace fabscope::acceptance {

struct Site {
  /// Throws InputError.
  explicit Site(const Arguments& arguments);

  /// The stages, each with what it does and about how long it takes.
  [[nodiscard]] Json plan() const;
  /// All that its result depends on.
  [[nodiscard]] Json settings() const;

  const Arguments& arguments;
  std::vector<ListedHost> hosts;
  std::optional<int> ranks_per_host;  ///< Unless the hosts' NICs are to tell.
  std::optional<BitRate> line_rate;
  std::optional<lab::Design> lab;
  std::optional<Scenario> simulated;
  links::Cabling cabling;
  links::Marks marks;
  std::string description;
  Seconds round_time;

 private:
  void read_pretended_hosts(std::optional<std::int64_t> given);
};

}  // namespace fabscope::acceptance
