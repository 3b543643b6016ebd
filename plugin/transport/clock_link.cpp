#include "plugin/transport/clock_link.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "plugin/error.h"
#include "plugin/os/bytes.h"

namespace fabscope::plugin {
namespace {

constexpr int tries_per_reading = 8;

template <typename T>
void remember(std::deque<T>& newest, const T& value, std::size_t maximum) {
  newest.push_back(value);
  if (newest.size() > maximum) newest.pop_front();
}

}  // namespace

ClockLink::ClockLink(Transport& transport, int device, int rank, Handle& handle)
    : transport_{transport},
      device_{device},
      rank_{rank},
      clock_{transport.devices().at(device).clock.value()},
      listener_{transport.listen(device, rank, handle)} {}

void ClockLink::dial(const Handle& peer) { dialer_ = transport_.dial(device_, rank_, peer, -1); }

bool ClockLink::connect() {
  if (target_) return true;
  if (!sender_ && dialer_) sender_ = dialer_->poll();
  if (!receiver_) receiver_ = listener_->poll();
  if (!sender_ || !receiver_) return false;
  dialer_.reset();
  listener_.reset();
  for (const ConnectionFacts* facts : {&sender_->facts(), &receiver_->facts()}) {
    if (facts->stamps != Stamps::nic) throw Error{abi::Result::system_error, facts->stamps_refusal};
  }
  const std::span<std::byte> bytes = writable_bytes_of(*buffers_);
  source_ = sender_->register_memory({bytes.data(), bytes.size(), false, -1, 0});
  target_ = receiver_->register_memory({bytes.data(), bytes.size(), false, -1, 0});
  reading_ = read_against_ours(tries_per_reading, clock_.read);
  for (std::size_t slot = 0; slot < receives; ++slot) post_receive(slot);
  return true;
}

void ClockLink::post_receive(std::size_t slot) {
  const Message buffer{writable_bytes_of(buffers_->incoming[slot]).data(), sizeof(Report), 0,
                       target_.get()};
  receiving_[slot].pending = 1;
  if (!receiver_->try_receive({&buffer, 1}, receiving_[slot]))
    throw Error{abi::Result::internal_error, "a clock's connection has no room for a receive"};
}

/// Between the last two readings of the NIC's clock, as sealing converts the job's own stamps.
ClockLink::Stamp ClockLink::stamp_of(std::int64_t number, const Completion& completion,
                                     const Reading& before) const {
  if (!before.value || !reading_.value) return {};
  const auto ticks_since = [&](std::uint64_t ticks) {
    return static_cast<double>((*reading_.value - ticks) & clock_.mask);
  };
  const double share =
      ticks_since(completion.parts[0].delivery.stamp) / std::max(ticks_since(*before.value), 1.0);
  const auto between_ns = static_cast<double>(reading_.local_ns - before.local_ns);
  // One from before both readings has more of their error.
  const double error_ns = share * static_cast<double>(before.error_ns) +
                          std::abs(1 - share) * static_cast<double>(reading_.error_ns);
  return {number, reading_.local_ns - std::llround(share * between_ns), std::llround(error_ns)};
}

void ClockLink::take(const Report& report) {
  const auto add = [](std::deque<Flight>& flights, const std::deque<Stamp>& own,
                      const Stamp& theirs, int sign) {
    const auto ours = std::ranges::find(own, theirs.number, &Stamp::number);
    if (theirs.number < 0 || ours == own.end()) return;
    if (!flights.empty() && flights.back().local_ns >= ours->time_ns) return;
    remember(
        flights,
        {ours->time_ns, sign * (ours->time_ns - theirs.time_ns), ours->error_ns + theirs.error_ns},
        history);
  };
  add(outward_, acknowledged_, report.arrived, 1);
  add(inward_, arrived_, report.acknowledged, -1);
}

/// The clocks drift between messages, so an inward flight is held against the outward ones on
/// either side of it.
std::optional<spool::Clock> ClockLink::newest_reading() {
  std::optional<spool::Clock> newest;
  for (; !inward_.empty(); inward_.pop_front()) {
    const Flight& in = inward_.front();
    const auto next = std::ranges::upper_bound(outward_, in.local_ns, {}, &Flight::local_ns);
    if (next == outward_.end()) break;
    if (next == outward_.begin()) continue;
    const Flight& last = *std::prev(next);
    const double share = static_cast<double>(in.local_ns - last.local_ns) /
                         static_cast<double>(next->local_ns - last.local_ns);
    const std::int64_t out_ns =
        last.took_ns + std::llround(share * static_cast<double>(next->took_ns - last.took_ns));
    // Less than no time shows that a clock was stepped.
    if (in.took_ns + out_ns < 0) continue;
    newest = {
        in.local_ns, (in.took_ns - out_ns) / 2,
        (in.took_ns + out_ns + in.error_ns + std::max(last.error_ns, next->error_ns)) / 2 + 1};
  }
  return newest;
}

std::optional<spool::Clock> ClockLink::poll() {
  if (!connect()) return std::nullopt;
  const bool was_sending = sending_.pending > 0;
  sender_->progress(sending_);
  receiver_->progress(receiving_[received_ % receives]);
  const Reading before = std::exchange(reading_, read_against_ours(tries_per_reading, clock_.read));
  if (was_sending && sending_.pending == 0)
    remember(acknowledged_, stamp_of(sent_ - 1, sending_, before), history);

  const std::int64_t first = received_;
  for (;
       received_ < first + std::ssize(receiving_) && receiving_[received_ % receives].pending == 0;
       ++received_) {
    remember(arrived_, stamp_of(received_, receiving_[received_ % receives], before), history);
    take(buffers_->incoming[received_ % receives]);
  }
  // Only now, since a post may poll, and whatever that completes is after the reading.
  for (std::int64_t number = first; number < received_; ++number) post_receive(number % receives);

  if (sending_.pending == 0) {
    buffers_->outgoing = {acknowledged_.back(), arrived_.back()};
    sending_.pending = 1;
    const Message message{writable_bytes_of(buffers_->outgoing).data(), sizeof(Report), 0,
                          source_.get()};
    if (sender_->try_send(message, sending_)) {
      ++sent_;
    } else {
      sending_.pending = 0;
    }
  }
  return newest_reading();
}

}  // namespace fabscope::plugin
