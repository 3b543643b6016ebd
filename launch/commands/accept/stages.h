// Runs the stages of `fabscope accept`. One that has left its result in the folder is not run
// again.
#pragma once

#include "analysis/hosts/acceptance/tally.h"
#include "launch/commands/accept/site.h"
#include "launch/lab/lldp.h"

namespace fabscope::acceptance {

/// Each throws Interrupted.
class Stages {
 public:
  Stages(const Site& site, std::filesystem::path out);

  void doctor();
  void screen();
  void links();
  void suite();

  /// What the results hold for.
  [[nodiscard]] std::vector<std::string> conditions() const;

  Tally tally;

 private:
  /// By host: its facts, or the reason that there are none.
  Json probe_hosts();
  /// Returns false, and notes that, if fewer than two hosts are left.
  bool begin(const char* stage, const std::vector<ListedHost>& hosts);
  /// For mpirun.
  [[nodiscard]] std::string host_file(const char* stage, std::vector<ListedHost> hosts,
                                      int slots) const;
  /// `fabscope suite NAME` on these hosts. Returns what it printed, or null.
  Json run_suite(const std::string& name, const char* stage, const std::vector<ListedHost>& hosts,
                 Command flags);
  Ending launch_links(const std::vector<ListedHost>& hosts);

  const Site& site_;
  std::filesystem::path out_;
  int ranks_per_host_, rails_;
  std::optional<BitRate> line_rate_;
  links::Cabling cabling_;
  std::optional<Lab> lab_;
  std::optional<lab::FaultInjector> faults_;
};

}  // namespace fabscope::acceptance
