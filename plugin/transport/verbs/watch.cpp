#include "plugin/transport/verbs/watch.h"

#include <fmt/format.h>

#include <cmath>

#include "plugin/error.h"

namespace fabscope::plugin {
namespace {

constexpr std::int64_t period_ns = 100'000'000;

/// The longest that a device which counts its retries can take to give up: the standard lets each
/// wait last four times its nominal 4.096 us x 2^timeout.
double retries_s(const VerbsSettings& settings) {
  const int timeout = settings.timeout > 0 ? settings.timeout : VerbsSettings::default_timeout;
  return 4 * std::ldexp(4.096e-6, timeout) * (settings.retry_count + 1);
}

/// A flap that the retries can ride out is no reason to end a job.
double link_limit_s(const VerbsSettings& settings) {
  return settings.link_timeout_ms < 0 ? retries_s(settings) : settings.link_timeout_ms / 1e3;
}

/// The data may crawl at 10 Mbit/s meanwhile.
double stall_limit_s(const VerbsSettings& settings, std::uint64_t bytes) {
  return std::max(retries_s(settings), link_limit_s(settings)) +
         8 * static_cast<double>(bytes) / 1e7;
}

}  // namespace

void Watch::look(const QueuePairs& qps, std::optional<std::uint64_t> unacknowledged_bytes) {
  const VerbsSettings& settings = qps.port().settings().verbs;
  const std::int64_t now_ns = transfer_clock_ns();
  next_look_ns_ = now_ns + period_ns;

  const Adapter::Trouble trouble = qps.trouble();
  if (!trouble.failure.empty()) qps.fail("an asynchronous error", "See `dmesg` on both hosts.");
  const double down_s = static_cast<double>(now_ns - trouble.down_since_ns.value_or(now_ns)) / 1e9;
  if (trouble.down_since_ns && down_s >= link_limit_s(settings)) {
    qps.fail(fmt::format("no link for {:.1f} s (FABSCOPE_LINK_TIMEOUT_MS)", down_s), "");
  }

  if (!unacknowledged_bytes || !stalled_since_ns_) {
    stalled_since_ns_ = unacknowledged_bytes ? std::optional{now_ns} : std::nullopt;
  }
  const double stalled_s = static_cast<double>(now_ns - stalled_since_ns_.value_or(now_ns)) / 1e9;
  if (stalled_s > stall_limit_s(settings, unacknowledged_bytes.value_or(0))) {
    qps.fail(
        fmt::format("no acknowledgement for {:.1f} s, and the device still retries", stalled_s),
        "The path drops everything or is paused; check the switches, and the peer's port.");
  }

  // It throws one period after the socket closed, which leaves time for the last completions.
  try {
    if (socket_.closed()) socket_.throw_closed();
    std::byte unused{};
    std::size_t count = 0;
    socket_.read_part({&unused, 1}, count);
  } catch (const Error& error) {
    qps.fail("its set-up socket has ended", error.what());
  }
}

}  // namespace fabscope::plugin
