#pragma once

#include "plugin/transport/socket.h"
#include "plugin/transport/verbs/queue_pairs.h"

namespace fabscope::plugin {

/// Finds the failures that give no completion: the peer has gone, the port is down, or the device
/// retries for ever. It costs two system calls for every 100 ms of waiting.
class Watch {
 public:
  /// The set-up socket's closing shows that the peer has gone.
  explicit Watch(Socket socket) : socket_{std::move(socket)} {}

  /// Call when a poll found something.
  void moved() { stalled_since_ns_.reset(); }
  /// Call when it found nothing although something is awaited. `unacknowledged_bytes` is what we
  /// have posted to the peer and the device has not finished; empty if nothing. Returns whether it
  /// has looked, which it does every 100 ms.
  bool waiting(const QueuePairs& qps, std::optional<std::uint64_t> unacknowledged_bytes) {
    if (++polls_ % 8 != 0 || transfer_clock_ns() < next_look_ns_) return false;
    look(qps, unacknowledged_bytes);
    return true;
  }

  [[nodiscard]] Socket& socket() { return socket_; }

 private:
  void look(const QueuePairs& qps, std::optional<std::uint64_t> unacknowledged_bytes);

  Socket socket_;
  std::uint64_t polls_ = 0;
  std::int64_t next_look_ns_ = 0;
  std::optional<std::int64_t> stalled_since_ns_;
};

}  // namespace fabscope::plugin
