#pragma once

#include "emulator/host/link.h"
#include "emulator/host/schedule.h"

namespace fabscope::host {

/// Carries a schedule out, as NCCL's proxy and kernel do together on one channel.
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
  /// Hops are counted as they are posted, and as they are done with.
  struct FlowState {
    Link* link;
    FlowEvents events;
    bool started = false;
    bool ended = false;
    std::size_t posted = 0;
    std::size_t finished = 0;
    std::size_t done = 0;
  };

  /// Returns whether its link stands.
  bool start(const Flow& flow, FlowState& state);
  bool progress(const Flow& flow, FlowState& state);
  bool post(const Flow& flow, FlowState& state);
  /// Returns false if the oldest hop that has arrived must wait.
  bool absorb(const Flow& flow, FlowState& state);

  Schedule schedule_;
  int ranks_;
  const Memory& memory_;
  Profiler& profiler_;
  std::vector<FlowState> states_;
  std::size_t open_flows_;
  std::size_t sends_done_ = 0;
  std::size_t receives_done_ = 0;
  std::size_t copied_ = 0;
};

}  // namespace fabscope::host
