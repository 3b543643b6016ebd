#pragma once

#include "emulator/host/link.h"
#include "emulator/host/schedule.h"

namespace fabscope::host {

/// Carries a schedule out, as NCCL's proxy and kernel do together.
class Communication {
 public:
  /// A flow's link, and the profiler event of the task that it belongs to.
  struct Route {
    Link* link;
    void* task;
  };

  /// `routes` has one entry per flow.
  Communication(Schedule schedule, const std::vector<Route>& routes, int ranks,
                const Memory& memory, Profiler& profiler);

  /// Returns whether anything happened.
  bool progress();
  [[nodiscard]] bool is_done() const {
    return open_flows_ == 0 && copied_ == schedule_.copies.size();
  }

 private:
  struct FlowState {
    Route route;
    bool started = false;
    bool ended = false;
    void* proxy_operation = nullptr;
    std::size_t posted = 0;
    std::size_t done = 0;
  };

  bool progress(std::size_t index);
  bool post(std::size_t index);
  void absorb(const Hop& hop) const;

  Schedule schedule_;
  int ranks_;
  const Memory& memory_;
  Profiler& profiler_;
  std::vector<FlowState> states_;
  std::size_t open_flows_;
  std::size_t copied_ = 0;
};

}  // namespace fabscope::host
