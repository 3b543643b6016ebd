// Runs the emulator on pairs of hosts, each pair under an mpirun of its own.
#pragma once

#include <filesystem>
#include <set>

#include "analysis/hosts/screen/output.h"
#include "launch/process/hosts.h"
#include "launch/process/subprocesses.h"

namespace fabscope::screen {

struct LaunchSite : Site {
  Options job;
  Command for_lab;  ///< The emulator's arguments for it, if there is one.
  Command for_mpirun;
  std::size_t pairs_at_once = 1;
  Seconds patience{0};
};

class PairLauncher final : public Tester {
 public:
  explicit PairLauncher(const LaunchSite& site) : site_{site} {}

  std::vector<std::string> reach() override;
  std::vector<Trial> test(const std::vector<Pair>& pairs, Layer layer) override;

 private:
  [[nodiscard]] Command on_hosts(std::initializer_list<int> hosts, int ranks_on_each,
                                 const Command& program) const;
  [[nodiscard]] Command emulator_for(Pair pair, Layer layer,
                                     const std::filesystem::path& out) const;
  void read_result(const Subprocess& subprocess, SubprocessEnd end, Trial& trial);

  const LaunchSite& site_;
  int started_ = 0;
  std::set<std::string> port_choices_;  ///< Those that have been printed.
};

}  // namespace fabscope::screen
