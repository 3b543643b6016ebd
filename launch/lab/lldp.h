#pragma once

#include "launch/lab/lab.h"
#include "launch/process/scratch_folder.h"

namespace fabscope::lab {

/// An lldpd on each of the lab's hosts and leaves, which speaks only on the cables between them.
class Lldp {
 public:
  explicit Lldp(const Lab& lab);
  Lldp(const Lldp&) = delete;
  Lldp& operator=(const Lldp&) = delete;
  ~Lldp();

  /// Where that host's or switch's answers.
  [[nodiscard]] std::string socket_of(const std::string& name) const {
    return folder_.path() / name;
  }

  /// It needs to be installed, and to be started by the machine's own root.
  static bool can_run();

 private:
  void start(const Lab::Node& node, const char* ports);

  ScratchFolder folder_;
  std::vector<pid_t> daemons_;
};

}  // namespace fabscope::lab
