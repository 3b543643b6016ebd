#include "plugin/os/clock.h"
#include "plugin/transport/verbs/port.h"
#include "plugin/transport/verbs/wire.h"

namespace fabscope::plugin {
namespace {

class LoopbackClock {
 public:
  explicit LoopbackClock(Port& port)
      : qps_{port,
             {.count = 1,
              .first = {1, 1},
              .completions = 1,
              .remote_access = IBV_ACCESS_REMOTE_WRITE,
              .stamped = true}} {
    qps_.connect(qps_.address(), {}, "its own port");
  }

  [[nodiscard]] bool is_stamped() const { return qps_.stamps_refusal().empty(); }

  std::optional<std::uint64_t> read() try {
    const std::scoped_lock lock{mutex_};
    // The stamp of a write that an earlier call gave up on is from before this call.
    if (is_open_ && qps_.poll([](const Done&) {}) == 0) return std::nullopt;
    WorkRequest empty{IBV_WR_RDMA_WRITE, IBV_SEND_SIGNALED};
    is_open_ = true;
    qps_.post(0, empty.request);
    std::optional<std::uint64_t> stamp;
    for (const std::int64_t end_ns = monotonic_ns() + patience_ns;
         !stamp && monotonic_ns() < end_ns;) {
      qps_.poll([&](const Done& done) { stamp = done.stamp; });
    }
    is_open_ = !stamp;
    return stamp;
  } catch (const Error&) {
    return std::nullopt;  // The job's own connections report a port's failure.
  }

 private:
  static constexpr std::int64_t patience_ns = 200'000;

  std::mutex mutex_;
  QueuePairs qps_;
  bool is_open_ = false;
};

}  // namespace

std::function<std::optional<std::uint64_t>()> loopback_clock(Port& port) try {
  auto clock = std::make_shared<LoopbackClock>(port);
  if (!clock->is_stamped()) return nullptr;
  return [clock] { return clock->read(); };
} catch (const Error&) {
  return nullptr;
}

}  // namespace fabscope::plugin
