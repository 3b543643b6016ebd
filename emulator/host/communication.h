#pragma once

#include "emulator/host/landing.h"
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
                const Memory& memory, Landing& landing, Profiler& profiler);

  /// Says that `next` waits for this one and for nothing else. If it is small, its receives are
  /// then posted ahead, so that its senders need not wait for their offers.
  void precede(Communication& next);

  /// Returns whether anything happened.
  bool progress();
  [[nodiscard]] bool is_done() const {
    return open_flows_ == 0 && copied_ == schedule_.copies.size();
  }

 private:
  /// Hops are counted as they are posted, as they have been sent or have arrived, and as they are
  /// done with.
  struct FlowState {
    Route route;
    bool started = false;
    bool ended = false;
    void* proxy_operation = nullptr;
    std::size_t posted = 0;
    std::size_t finished = 0;
    std::size_t done = 0;
    std::vector<Buffer> landed{};  ///< For the first hops, if they were posted ahead.
  };

  /// Returns whether its link stands.
  bool start(const Flow& flow, FlowState& state);
  bool progress(const Flow& flow, FlowState& state);
  bool post(const Flow& flow, FlowState& state);
  void post_for_followers();
  /// Returns whether all receives are posted.
  bool post_ahead();
  /// Returns false if the oldest hop that has arrived must wait.
  bool absorb(const Flow& flow, FlowState& state);

  Schedule schedule_;
  int ranks_;
  const Memory& memory_;
  Landing& landing_;
  Profiler& profiler_;
  std::vector<FlowState> states_;
  std::size_t open_flows_;
  std::size_t unposted_receives_ = 0;
  std::size_t sends_done_ = 0;
  std::size_t receives_done_ = 0;
  std::size_t copied_ = 0;
  bool is_small_ = true;
  Communication* next_ = nullptr;
  /// Of those that follow, the last one that has all of its receives posted; null if none has.
  Communication* furthest_ = nullptr;
};

}  // namespace fabscope::host
