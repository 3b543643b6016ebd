#include "launch/links/flow_ends.h"

#include <algorithm>
#include <thread>

#include "plugin/error.h"
#include "plugin/os/clock.h"

namespace fabscope::links {
namespace {

/// Enough for TCP to send a lost SYN again.
constexpr Seconds connect_patience{1.5};
/// In flight. More would only overflow a slow link's queue.
constexpr double window_s = 0.02, min_window_bytes = 256 << 10, max_window_bytes = 8 << 20;

/// Returns false if it failed, which the flow's rate then shows.
bool attempt(const auto& step) try {
  step();
  return true;
} catch (const plugin::Error&) {
  return false;
}

}  // namespace

FlowEnds::FlowEnds(plugin::Transport& transport, int device, int rank, double line_rate)
    : transport_{transport},
      device_{device},
      rank_{rank},
      line_rate_{line_rate},
      message_bytes_{static_cast<std::uint32_t>(
          (line_rate > 0 ? std::clamp(window_s * line_rate / 8, min_window_bytes, max_window_bytes)
                         : max_window_bytes) /
          depth)} {}

plugin::Handle FlowEnds::listen(int label) {
  plugin::Handle handle{};
  transport_.set_flow_label(incoming_label_ = label);
  attempt([&] { listener_ = transport_.listen(device_, rank_, handle); });
  return handle;
}

void FlowEnds::dial(int label, const plugin::Handle& handle) {
  transport_.set_flow_label(outgoing_label_ = label);
  attempt([&] { dialer_ = transport_.dial(device_, rank_, handle, -1); });
}

void FlowEnds::connect() {
  const auto poll = [&](auto& pending, int label, auto& connection, Window& window) {
    if (!pending) return;
    transport_.set_flow_label(label);
    if (!attempt([&] { connection = pending->poll(); }) || connection) pending.reset();
    if (!connection) return;
    window.data.resize(depth * message_bytes_);
    window.memory =
        connection->register_memory({window.data.data(), window.data.size(), false, -1, 0});
  };
  for (const std::int64_t end_ns = monotonic_ns() + to_ns(connect_patience);
       (listener_ || dialer_) && monotonic_ns() < end_ns;
       std::this_thread::sleep_for(Seconds{2e-4})) {
    poll(listener_, incoming_label_, receiver_, in_);
    poll(dialer_, outgoing_label_, sender_, out_);
  }
}

template <typename Connection>
bool FlowEnds::progress(std::unique_ptr<Connection>& connection, Window& window) {
  const std::size_t before = window.done;
  const auto step = [&] {
    for (bool is_taken = true; is_taken && window.posted < window.done + depth;
         window.posted += is_taken) {
      const std::size_t slot = window.posted % depth;
      const plugin::Message message{&window.data[slot * message_bytes_], message_bytes_, 0,
                                    window.memory.get()};
      plugin::Completion& completion = window.completions[slot] = {.pending = 1};
      if constexpr (std::is_same_v<Connection, plugin::Sender>) {
        is_taken = connection->try_send(message, completion);
      } else {
        is_taken = connection->try_receive({&message, 1}, completion);
      }
    }
    if (window.done == window.posted) return;
    plugin::Completion& oldest = window.completions[window.done % depth];
    if (oldest.pending > 0) connection->progress(oldest);
    window.done += oldest.pending == 0;
  };
  if (connection && !window.has_failed) window.has_failed = !attempt(step);
  return window.done > before;
}

Delivery FlowEnds::run(Seconds duration) {
  const plugin::Device& device = transport_.devices()[device_];
  // Where a message takes this long, the CPU is better left to the ranks that share it.
  const bool sleeps = line_rate_ > 0 && 8 * message_bytes_ / line_rate_ > 5e-4;
  const std::int64_t start_ns = monotonic_ns();
  const auto run_until = [&](double share) {
    while (monotonic_ns() < start_ns + to_ns(share * duration)) {
      const bool has_received = progress(receiver_, in_);
      if (progress(sender_, out_) || has_received) continue;
      sleeps || !(sender_ || receiver_) ? std::this_thread::sleep_for(Seconds{3e-4})
                                        : std::this_thread::yield();
    }
    return std::pair{static_cast<double>(in_.done), monotonic_ns()};
  };
  const auto [first, from_ns] = run_until(0.25);
  const auto [last, until_ns] = run_until(1);
  const Delivery delivery{
      8e9 * (last - first) * message_bytes_ / static_cast<double>(until_ns - from_ns),
      static_cast<double>(out_.done) * message_bytes_ / std::max(device.mtu, 1),
      static_cast<double>(sender_ ? sender_->retransmissions().value_or(0) : 0)};
  run_until(1.05);  // Its receiver may have begun later.
  return delivery;
}

}  // namespace fabscope::links
