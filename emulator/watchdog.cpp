#include "emulator/watchdog.h"

#include <fmt/format.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <mutex>

#include "plugin/os/clock.h"

namespace fabscope {

Heartbeat::Heartbeat(World& world, Seconds period)
    : world_{world}, period_ns_{to_ns(period)}, due_ns_{monotonic_ns() + period_ns_} {
  const int own = world.rank();
  if (own > 0) neighbours_.push_back({(own - 1) / 2});
  for (const int child : {2 * own + 1, 2 * own + 2}) {
    if (child < world.size()) neighbours_.push_back({child});
  }
}

void Heartbeat::beat() {
  for (Neighbour& neighbour : neighbours_) neighbour.has_news = true;
}

bool Heartbeat::poll(std::int64_t now_ns) {
  if (now_ns < due_ns_) return false;
  due_ns_ = now_ns + period_ns_;
  bool has_heard = false;
  while (const auto letter = world_.take(World::Tag::heartbeat)) {
    has_heard = true;
    for (Neighbour& neighbour : neighbours_) {
      if (neighbour.rank != letter->from) {
        neighbour.has_news = true;
      } else if (!letter->bytes.empty()) {
        neighbour.has_finished = true;
      }
    }
  }
  for (Neighbour& neighbour : neighbours_) {
    if (std::exchange(neighbour.has_news, false)) {
      world_.post(neighbour.rank, World::Tag::heartbeat, {});
    }
  }
  return has_heard;
}

void Heartbeat::finish() {
  constexpr std::byte last{1};
  for (const Neighbour& neighbour : neighbours_) {
    world_.post(neighbour.rank, World::Tag::heartbeat, {&last, 1});
  }
  for (Neighbour& neighbour : neighbours_) {
    while (!neighbour.has_finished) {
      neighbour.has_finished = !world_.await(World::Tag::heartbeat, neighbour.rank).bytes.empty();
    }
  }
  world_.flush(World::Tag::heartbeat);
}

Watchdog::Watchdog(int rank, Seconds limit)
    : thread_{[this, rank, limit](const std::stop_token& stop) {
        // In steps, so that the time for which a scheduler suspends the job counts as one.
        constexpr int steps = 16;
        std::mutex mutex;
        std::unique_lock lock{mutex};
        std::condition_variable_any never;
        for (int missed = 0; missed < steps; missed = is_fed_.exchange(false) ? 0 : missed + 1) {
          never.wait_for(lock, stop, limit / steps, [] { return false; });
          if (stop.stop_requested()) return;
        }
        World::report_failure(
            fmt::format("rank {}: timed out: a call to NCCL, CUDA or the transport has not "
                        "returned for {}. A peer or a link has stopped.",
                        rank, to_text(limit)));
        ::kill(::getpid(), SIGTERM);  // Which seals the trace.
      }} {}

}  // namespace fabscope
