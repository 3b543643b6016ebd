#include "emulator/rank_faults.h"

#include <fcntl.h>

#include <algorithm>
#include <limits>
#include <system_error>

#include "plugin/os/clock.h"
#include "plugin/os/descriptor.h"

namespace fabscope {
namespace {

using Kind = Fault::Kind;

constexpr std::int64_t never_ns = std::numeric_limits<std::int64_t>::max();

}  // namespace

RankFaults::RankFaults(const std::vector<std::string>& specs, int rank, int ranks,
                       std::string start_pipe)
    : start_pipe_{std::move(start_pipe)} {
  for (const std::string& spec : specs) {
    const Fault fault = parse_fault(spec, ranks);
    if (fault.rank == rank && !fault.is_in_network()) faults_.push_back(fault);
  }
}

bool RankFaults::has(Kind kind) const {
  return std::ranges::count(faults_, kind, &Fault::kind) > 0;
}

bool RankFaults::holds(const Fault& fault, Kind kind, std::int64_t at_ns) const {
  const std::int64_t start_ns = start_ns_;
  const bool has_started = start_ns != spool::unknown && at_ns >= start_ns;
  return fault.kind == kind &&
         fault.holds_at(has_started ? std::optional{from_ns(at_ns - start_ns)} : std::nullopt);
}

void RankFaults::begin_phase(PhaseKind kind, int section, std::int64_t iteration) {
  current_ = {kind, section, iteration};
  is_in_iteration_ = kind == PhaseKind::measured || kind == PhaseKind::warmup;
  if (kind != PhaseKind::measured || start_ns_ != spool::unknown) return;
  const std::int64_t now_ns = start_ns_ = monotonic_ns();
  if (start_pipe_.empty()) return;
  const Descriptor pipe{::open(start_pipe_.c_str(), O_WRONLY | O_CLOEXEC | O_NONBLOCK)};
  if (::write(pipe.get(), &now_ns, sizeof now_ns) != sizeof now_ns) {
    throw std::system_error{errno, std::generic_category(), "cannot tell the lab of the start"};
  }
}

RankFaults::Hold RankFaults::hold_of(const Operation& operation) {
  const bool is_work = operation.group || std::holds_alternative<Compute>(operation.work);
  if (faults_.empty() || !is_in_iteration_ || !is_work) return {};
  const bool is_first = std::exchange(last_delayed_, current_) != current_;
  const auto hangs_at_a_time = [](const Fault& fault) {
    return fault.kind == Kind::hang && fault.from;
  };
  return {is_first && has(Kind::straggler),
          operation.group && std::ranges::any_of(faults_, hangs_at_a_time)};
}

std::int64_t RankFaults::release_ns(Hold hold, std::int64_t now_ns) const {
  std::int64_t delayed_ns = now_ns;
  std::int64_t hung_ns = now_ns;
  for (const Fault& fault : faults_) {
    if (hold.straggles && holds(fault, Kind::straggler, now_ns)) delayed_ns += to_ns(fault.delay);
    if (hold.may_hang && fault.from && holds(fault, Kind::hang, now_ns)) {
      hung_ns = std::max(hung_ns, fault.until ? start_ns_ + to_ns(*fault.until) : never_ns);
    }
  }
  return std::max(delayed_ns, hung_ns);
}

bool RankFaults::stops_host(const Operation& operation, std::int64_t now_ns) const {
  const auto [kind, section, iteration] = current_;
  if (!is_in_iteration_ || kind != PhaseKind::measured || !operation.group) return false;
  return std::ranges::any_of(faults_, [&, now = iteration](const Fault& fault) {
    return fault.iteration && now >= *fault.iteration && holds(fault, Kind::hang, now_ns);
  });
}

bool RankFaults::may_receive() const {
  return next_receive_ns_ == 0 || monotonic_ns() >= next_receive_ns_;
}

void RankFaults::count_receives(std::span<const Buffer> buffers) {
  if (faults_.empty()) return;
  const std::int64_t now_ns = monotonic_ns();
  Seconds pause{0};
  for (const Fault& fault : faults_) {
    if (!holds(fault, Kind::slow_receiver, now_ns)) continue;
    for (const Buffer& buffer : buffers) {
      pause += fault.delay + (fault.rate ? Bytes{buffer.bytes} / *fault.rate : Seconds{0});
    }
  }
  next_receive_ns_ = now_ns + to_ns(pause);
}

std::int64_t RankFaults::skew_ns(std::int64_t at_ns) const {
  Seconds sum{0};
  for (const Fault& fault : faults_) {
    if (holds(fault, Kind::clock_skew, at_ns)) sum += fault.offset;
  }
  return to_ns(sum);
}

std::vector<std::int64_t> RankFaults::skew_steps_ns() const {
  std::vector<std::int64_t> steps;
  for (const Fault& fault : faults_) {
    if (fault.kind != Kind::clock_skew || start_ns_ == spool::unknown) continue;
    for (const auto& time : {fault.from, fault.until}) {
      if (time) steps.push_back(start_ns_ + to_ns(*time));
    }
  }
  std::ranges::sort(steps);
  return steps;
}

}  // namespace fabscope
