#pragma once

#include <deque>

#include "plugin/os/clock.h"
#include "plugin/record/spool_format.h"
#include "plugin/transport/transport.h"

namespace fabscope::plugin {

/// Measures a peer's clock against ours by the NICs' timestamps, on connections of its own that no
/// recorder sees.
///
/// A NIC stamps a message's arrival and, at the sender, that of its acknowledgement. The time
/// between the two is the acknowledgement's flight plus the clocks' offset, which has the opposite
/// sign for a message the other way. No software is in that path, so each end sends whenever it is
/// polled, and tells the other its stamps in the next message.
class ClockLink {
 public:
  /// Fills `handle` for the peer. The device must have a clock.
  ClockLink(Transport& transport, int device, int rank, Handle& handle);

  void dial(const Handle& peer);
  /// Both ends call it now and then. Gives the peer's clock less ours, if there is a new reading.
  /// Half of the two acknowledgements' flights bounds its error, however uneven they are.
  std::optional<spool::Clock> poll();

 private:
  static constexpr std::size_t receives = 4;
  static constexpr std::size_t history = 2 * receives;

  /// A stamp of the message with that number, on the host's clock.
  struct Stamp {
    std::int64_t number = -1, time_ns = 0, error_ns = 0;
  };
  struct Report {
    Stamp acknowledged, arrived;  ///< The newest of each.
  };
  /// From an arrival until its acknowledgement's, as the two clocks have it.
  struct Flight {
    std::int64_t local_ns, took_ns, error_ns;
  };
  struct alignas(4096) Buffers {
    Report outgoing;
    std::array<Report, receives> incoming;
  };
  using Reading = ClockReading<std::optional<std::uint64_t>>;

  bool connect();
  void post_receive(std::size_t slot);
  [[nodiscard]] Stamp stamp_of(std::int64_t number, const Completion& completion,
                               const Reading& before) const;
  void take(const Report& report);
  std::optional<spool::Clock> newest_reading();

  Transport& transport_;
  int device_, rank_;
  const DeviceClock& clock_;
  std::unique_ptr<Buffers> buffers_ = std::make_unique<Buffers>();
  Completion sending_;
  std::array<Completion, receives> receiving_;
  std::unique_ptr<Listener> listener_;
  std::unique_ptr<Dialer> dialer_;
  std::unique_ptr<Sender> sender_;
  std::unique_ptr<Receiver> receiver_;
  std::unique_ptr<Memory> source_, target_;

  Reading reading_{};
  std::int64_t sent_ = 0, received_ = 0;
  std::deque<Stamp> acknowledged_{Stamp{}}, arrived_{Stamp{}};
  std::deque<Flight> outward_, inward_;  ///< Of our messages, and of the peer's.
};

}  // namespace fabscope::plugin
