#include "emulator/clock_keeper.h"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <condition_variable>
#include <random>

#include "plugin/os/bytes.h"
#include "plugin/os/clock.h"
#include "plugin/os/descriptor.h"

namespace fabscope {
namespace {

using namespace std::chrono_literals;

constexpr int trips_per_reading = 8;
constexpr int patience_ms = 20;

struct Datagram {
  std::uint64_t token;
  std::uint64_t number;
  std::int64_t time_ns;
};

bool is_stopped_within(const std::stop_token& stop, std::chrono::milliseconds wait) {
  std::mutex mutex;
  std::unique_lock lock{mutex};
  std::condition_variable_any{}.wait_for(lock, stop, wait, [] { return false; });
  return stop.stop_requested();
}

bool is_readable(const Descriptor& socket) {
  pollfd wanted{socket.get(), POLLIN, 0};
  return ::poll(&wanted, 1, patience_ms) > 0;
}

Descriptor datagram_socket(const sockaddr_in6& address) {
  return Descriptor{::socket(address.sin6_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
}

void serve(const std::stop_token& stop, const Descriptor& socket, std::uint64_t token) {
  while (!stop.stop_requested()) {
    Datagram message{};
    sockaddr_in6 from{};
    socklen_t size = sizeof from;
    auto* const sender = reinterpret_cast<sockaddr*>(&from);
    if (is_readable(socket) &&
        ::recvfrom(socket.get(), &message, sizeof message, 0, sender, &size) == sizeof message &&
        message.token == token) {
      message.time_ns = monotonic_ns();
      ::sendto(socket.get(), &message, sizeof message, 0, sender, size);
    }
  }
}

/// Empty if no answer comes in time.
std::optional<std::int64_t> ask(const Descriptor& socket, const Datagram& question) {
  ::send(socket.get(), &question, sizeof question, 0);
  Datagram answer{};
  while (is_readable(socket) && ::recv(socket.get(), &answer, sizeof answer, 0) == sizeof answer) {
    if (answer.token == question.token && answer.number == question.number) return answer.time_ns;
  }
  return std::nullopt;
}

/// What the wall clock read when ours read 0.
ClockReading<std::int64_t> wall_clock_zero() {
  auto reading = read_against_ours(trips_per_reading, unix_ns);
  reading.value -= reading.local_ns;
  return reading;
}

}  // namespace

ClockKeeper::ClockKeeper(World& world, const LoadedPlugin& plugin, std::optional<Seconds> ptp_error,
                         const RankFaults& faults)
    : world_{world}, plugin_{plugin}, faults_{faults}, first_{align_clock(world)} {
  // An error of 0 marks a rank that has rank 0's own clock.
  if (world_.sum(first_.error_ns) > 0) {
    if (ptp_error) trust_ptp(*ptp_error);
    if (!ptp_error_ns_ && !start_links()) start_round_trips();
    plugin_.attribute("clock_source", ptp_error_ns_ ? "ptp" : links_ ? "nic" : "round trips");
  }
  record(first_);
  if (links_) thread_ = std::jthread{[this](const std::stop_token& stop) { follow_links(stop); }};
  if (!ptp_error_ns_ || first_.error_ns == 0) return;
  thread_ = std::jthread{[this](const std::stop_token& stop) {
    while (!is_stopped_within(stop, 1s)) {
      record(by_wall_clock());
    }
  }};
}

void ClockKeeper::record(spool::Clock alignment) const {
  alignment.offset_ns += faults_.skew_ns(alignment.local_ns);
  plugin_.driver().clock(&alignment);
}

void ClockKeeper::trust_ptp(Seconds error) {
  const auto root = world_.broadcast(wall_clock_zero());
  rank_0_zero_unix_ns_ = root.value;
  ptp_error_ns_ = to_ns(error) + root.error_ns;
  const spool::Clock claimed = by_wall_clock();
  const bool is_disproved =
      std::abs(claimed.offset_ns - first_.offset_ns) > claimed.error_ns + first_.error_ns;
  if (const std::int64_t ranks = world_.sum(is_disproved); ranks > 0) {
    ptp_error_ns_.reset();
    plugin_.attribute("clock_fallback",
                      fmt::format("on {} of the ranks the wall clock is further than {} from rank "
                                  "0's. Check that phc2sys runs.",
                                  ranks, to_text(error)));
  } else if (first_.error_ns > 0) {
    first_ = claimed;
  }
}

spool::Clock ClockKeeper::by_wall_clock() const {
  const auto own = wall_clock_zero();
  return {own.local_ns, own.value - rank_0_zero_unix_ns_, *ptp_error_ns_ + own.error_ns};
}

bool ClockKeeper::start_links() {
  links_ = ClockLinks::open(world_, plugin_, first_.error_ns > 0);
  first_ = align_by_links().value_or(first_);
  return links_ != nullptr;
}

std::optional<spool::Clock> ClockKeeper::align_by_links() {
  if (!links_) return std::nullopt;
  if (const auto alignment = links_->align()) return alignment;
  plugin_.attribute("nic_clock_fallback", links_->failure());
  links_.reset();
  return std::nullopt;
}

void ClockKeeper::follow_links(const std::stop_token& stop) const {
  // With eight rails, a rank of the first host then serves one link every 2 ms at most.
  const std::chrono::milliseconds period{std::max(200, world_.size() / 4)};
  spool::Clock last = first_;
  while (!is_stopped_within(stop, period)) {
    const std::optional<spool::Clock> reading = links_->poll();
    // One that waited in a queue is worse than a line between good ones, which a change of 0.1 ppm
    // in the drift would put out.
    if (!reading || reading->local_ns <= last.local_ns ||
        reading->error_ns > first_.error_ns + first_.error_ns / 8 +
                                (reading->local_ns - last.local_ns) / 10'000'000) {
      continue;
    }
    record(last = *reading);
  }
}

void ClockKeeper::start_round_trips() {
  Service service{};
  if (world_.rank() == 0 && !plugin_.driver().setup_address(&service.address)) {
    std::random_device random;
    service.token = std::uint64_t{random()} << 32 | random();
    Descriptor socket = datagram_socket(service.address);
    auto* const address = reinterpret_cast<sockaddr*>(&service.address);
    socklen_t size = sizeof service.address;
    if (::bind(socket.get(), address, size) == 0 &&
        ::getsockname(socket.get(), address, &size) == 0) {
      thread_ = std::jthread{serve, std::move(socket), service.token};
    }
  }
  service = world_.broadcast(service);
  if (first_.error_ns == 0 || service.address.sin6_port == 0) return;
  thread_ = std::jthread{[this, service](const std::stop_token& stop) { follow(stop, service); }};
}

void ClockKeeper::follow(const std::stop_token& stop, const Service& service) const {
  const Descriptor socket = datagram_socket(service.address);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&service.address),
                sizeof service.address) != 0) {
    return;
  }
  // Rank 0 then has one caller a millisecond at most.
  const std::chrono::milliseconds period{std::max(1000, world_.size())};
  spool::Clock last = first_;
  std::uint64_t asked = 0;
  for (auto wait = period * world_.rank() / world_.size(); !is_stopped_within(stop, wait);
       wait = period) {
    const auto reading = read_against_ours(trips_per_reading, [&] {
      return ask(socket, {service.token, ++asked, 0});
    });
    // One that waited behind the job's own traffic is worse than the last one plus 20 ppm of drift.
    const std::int64_t worth_ns = 2 * last.error_ns + (reading.local_ns - last.local_ns) / 50'000;
    if (!reading.value || reading.error_ns > worth_ns) continue;
    last = {reading.local_ns, *reading.value - reading.local_ns, reading.error_ns};
    record(last);
  }
}

void ClockKeeper::finish() {
  thread_ = {};
  const std::optional<spool::Clock> by_links = align_by_links();
  const spool::Clock last = by_links               ? *by_links
                            : !ptp_error_ns_       ? align_clock(world_)
                            : first_.error_ns == 0 ? spool::Clock{monotonic_ns(), 0, 0}
                                                   : by_wall_clock();
  // Alignments are interpolated, so a step takes one on each side.
  for (const std::int64_t step_ns : faults_.skew_steps_ns()) {
    if (step_ns + 1 >= last.local_ns) break;
    for (const std::int64_t at_ns : {step_ns - 1, step_ns + 1}) {
      record({at_ns, last.offset_ns, last.error_ns});
    }
  }
  record(last);
}

}  // namespace fabscope
