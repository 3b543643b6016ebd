// Runs the emulator on pairs of hosts, each pair under an mpirun of its own.
#pragma once

#include <filesystem>
#include <set>

#include "launch/errands.h"
#include "launch/hosts.h"
#include "launch/screen/screening.h"

namespace fabscope::screen {

struct Site {
  std::vector<ListedHost> hosts;
  /// The hosts are pretended, in the lab or on loopback.
  bool is_local = false;
  int ranks_per_host = 1;
  Options job;
  Command for_lab;  ///< The emulator's arguments for it, if there is one.
  Command for_mpirun;
  std::filesystem::path out;
  std::size_t pairs_at_once = 1;
  Seconds patience{0};
};

class PairLauncher final : public Tester {
 public:
  explicit PairLauncher(const Site& site) : site_{site} {}

  std::vector<std::string> reach() override;
  std::vector<Trial> test(const std::vector<Pair>& pairs, Layer layer) override;

 private:
  [[nodiscard]] Command on_hosts(std::initializer_list<int> hosts, int ranks_on_each,
                                 const Command& program) const;
  [[nodiscard]] Command emulator_for(Pair pair, Layer layer,
                                     const std::filesystem::path& out) const;
  void read_result(const Errand& errand, ErrandEnd end, Trial& trial);

  const Site& site_;
  int started_ = 0;
  std::set<std::string> port_choices_;  ///< Those that have been printed.
};

}  // namespace fabscope::screen
