// What a timeout needs beyond a rank's own view of its operations.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "emulator/world.h"
#include "workloads/core/units.h"

namespace fabscope {

/// Tells a rank that rightly idles that others are still at work. The ranks pass that on along a
/// binary tree, so each sends at most three empty messages in a period.
class Heartbeat {
 public:
  Heartbeat(World& world, Seconds period);

  /// This rank is at work.
  void beat();
  /// Sends what is due, and returns whether another rank has been heard of.
  bool poll(std::int64_t now_ns);
  /// Takes the messages that are under way. All ranks call it together.
  void finish();

 private:
  struct Neighbour {
    int rank;
    bool has_news = false;  ///< We have, for it.
    bool has_finished = false;
  };

  World& world_;
  std::int64_t period_ns_;
  std::int64_t due_ns_;
  std::vector<Neighbour> neighbours_;
};

/// Stops a rank whose thread is stuck inside a call, and so cannot time out by itself. NCCL and
/// CUDA wait for a stopped peer for ever.
class Watchdog {
 public:
  Watchdog(int rank, Seconds limit);

  void feed() { is_fed_.store(true, std::memory_order_relaxed); }

 private:
  std::atomic<bool> is_fed_{true};
  std::jthread thread_;
};

}  // namespace fabscope
