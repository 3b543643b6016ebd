// A GPU has CUDA_DEVICE_MAX_CONNECTIONS hardware queues, and each starts its work in order. So once
// more streams are busy than that, work that waits for its own stream holds up other streams' too.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>

namespace fabscope::cuda_double {

/// How a piece of work uses its stream's queue.
enum class Queued {
  until_started,
  until_finished,  ///< A wait for an event.
  never,           ///< A copy, which has an engine of its own, or the host's wait for a stream.
};

class WorkQueue {
 public:
  /// For a stream that has been idle: the least busy one, which no driver could better.
  static WorkQueue& choose();

  /// Takes the next place. The result waits for its turn, and then does `work`.
  std::function<void()> add(std::function<void()> work, Queued queued);

 private:
  std::condition_variable advanced_;
  std::uint64_t added_ = 0;
  std::uint64_t turn_ = 0;
  int unfinished_ = 0;
};

}  // namespace fabscope::cuda_double
