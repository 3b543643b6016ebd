#include "emulator/emulated_rank.h"

#include <fmt/format.h>
#include <sched.h>

#include <thread>

#include "analysis/diagnosis/signals.h"
#include "plugin/os/clock.h"

namespace fabscope {
namespace {

static_assert(static_cast<int>(PhaseKind::check) == static_cast<int>(spool::PhaseKind::check) &&
              static_cast<int>(PhaseKind::setup) == static_cast<int>(spool::PhaseKind::setup));

/// MPI may yield the CPU when it is polled, so a busy rank looks for notes less often.
constexpr std::int64_t idle_mail_ns = 100'000;
constexpr std::int64_t busy_mail_ns = 1'000'000;
/// A sleep can overrun by this much, so it ends this early.
constexpr std::int64_t sleep_slack_ns = 200'000;
constexpr std::int64_t progress_line_ns = 2'000'000'000;
/// Enough to cross a tree of 100,000 ranks.
constexpr int heartbeats_per_timeout = 64;
/// NCCL's start-up is one call, and on a large cluster takes minutes.
constexpr Seconds min_call_timeout{600};

}  // namespace

EmulatedRank::EmulatedRank(const RankSetup& setup)
    : Rank{setup.world.rank(), setup.cluster.hosts()},
      mpi_{setup.world},
      plugin_{setup.plugin},
      faults_{setup.faults},
      clock_offset_ns_{setup.clock_offset_ns},
      timeout_{setup.timeout} {
  if (!timeout_) return;
  if (setup.timeout_is_of_all_ranks) heartbeat_.emplace(mpi_, *timeout_ / heartbeats_per_timeout);
  watchdog_.emplace(mpi_.rank(), std::max(2 * *timeout_, min_call_timeout));
}

void EmulatedRank::run(Task workload) {
  start(std::move(workload));
  last_shown_ns_ = last_finish_ns_ = monotonic_ns();
  while (!has_ended()) {
    if (watchdog_) watchdog_->feed();
    if (is_runnable()) {
      resume();
      continue;
    }
    const bool moved = progress();
    const std::int64_t now_ns = monotonic_ns();
    if (heartbeat_) follow_other_ranks(now_ns);
    if (poll_mpi(now_ns, !moved) || moved) continue;
    if (timeout_ && (unfinished_ > 0 || in_barrier_) &&
        from_ns(now_ns - std::max(last_finish_ns_, job_at_work_ns_)) > *timeout_) {
      throw std::runtime_error{fmt::format(
          "timed out: {} for {}. A peer or a link has stopped, or --timeout is too short.",
          in_barrier_ ? "other ranks have not reached the barrier" : "no operation has finished",
          to_text(*timeout_))};
    }
    rest(now_ns);
  }
  disconnect();
  if (heartbeat_) heartbeat_->finish();
}

void EmulatedRank::follow_other_ranks(std::int64_t now_ns) {
  const bool may_compute = unfinished_ > 0 && now_ns < last_finish_ns_ + longest_compute_ns_;
  if (may_compute || alarm()) {
    job_at_work_ns_ = now_ns;
    heartbeat_->beat();
  }
  if (heartbeat_->poll(now_ns)) job_at_work_ns_ = now_ns;
}

bool EmulatedRank::poll_mpi(std::int64_t now_ns, bool is_idle) {
  if (in_barrier_ && mpi_.barrier_passed()) {
    // Between two barriers no rank has traffic, and a slow reading makes none start late.
    has_read_counters_ = !has_read_counters_;
    if (has_read_counters_) {
      plugin_.driver().sample();
      mpi_.begin_barrier();
      return true;
    }
    in_barrier_ = false;
    last_finish_ns_ = now_ns;
    on_barrier_passed();
    return true;
  }
  if (now_ns - last_mail_ns_ < (is_idle ? idle_mail_ns : busy_mail_ns)) return false;
  last_mail_ns_ = now_ns;
  bool any = false;
  while (const auto letter = mpi_.take(World::Tag::note)) {
    Note note{letter->from, std::vector<std::int64_t>(letter->bytes.size() / sizeof(std::int64_t))};
    std::ranges::copy(letter->bytes, reinterpret_cast<std::byte*>(note.values.data()));
    on_note(std::move(note));
    any = true;
  }
  return any;
}

void EmulatedRank::rest(std::int64_t now_ns) const {
  std::int64_t wake_ns = in_barrier_ ? now_ns : quiet_until_ns().value_or(now_ns);
  if (const auto time = alarm()) wake_ns = std::min(wake_ns, to_ns(*time) - clock_offset_ns_);
  const std::int64_t sleep_ns = std::min(wake_ns - now_ns - sleep_slack_ns, busy_mail_ns);
  if (sleep_ns > 0) {
    std::this_thread::sleep_for(std::chrono::nanoseconds{sleep_ns});
  } else {
    ::sched_yield();  // Spinning would starve ranks, and the kernel's own work, on this core.
  }
}

Seconds EmulatedRank::now() const { return from_ns(monotonic_ns() + clock_offset_ns_); }

std::optional<std::int64_t> EmulatedRank::losses() const {
  causes::Signals signals;
  plugin_.driver().counters(&signals, [](void* sums, const char* name, std::uint64_t value) {
    static_cast<causes::Signals*>(sums)->add(name, static_cast<double>(value));
  });
  if (signals.packets_sent == 0) return std::nullopt;
  return static_cast<std::int64_t>(signals.retransmissions + signals.receive_errors);
}

Seconds EmulatedRank::take_stolen_time() {
  const StolenTime before = std::exchange(stolen_, StolenTime::now());
  return from_ns(stolen_.max_ns_since(before));
}

void EmulatedRank::post_note(int world_rank, std::vector<std::int64_t> values) {
  mpi_.post(world_rank, World::Tag::note, std::as_bytes(std::span{values}));
}

void EmulatedRank::mark(const Mark& mark) {
  const spool::Mark record{
      .subject = mark.subject,
      .value = mark.value,
      .operation = mark.operation ? mark.operation->operation : spool::unknown,
      .time_ns = mark.time ? to_ns(*mark.time) - clock_offset_ns_ : spool::unknown,
      .name = plugin_.name(mark.name)};
  plugin_.driver().mark(&record);
}

void EmulatedRank::show_progress(const std::string& what, std::int64_t done, std::int64_t total,
                                 const char* unit) {
  if (mpi_.rank() != 0) return;
  const std::int64_t now_ns = monotonic_ns();
  if (done == 1) last_shown_ns_ = now_ns;
  if (done < total && now_ns - last_shown_ns_ < progress_line_ns) return;
  last_shown_ns_ = now_ns;
  fmt::print(stderr, "fabscope: {}: {} of {} {}\n", what, done, total, unit);
}

void EmulatedRank::enter_barrier() {
  in_barrier_ = true;
  last_finish_ns_ = monotonic_ns();
  mpi_.begin_barrier();
}

void EmulatedRank::begin_phase(const std::string& name, std::int64_t iteration, PhaseKind kind,
                               int section) {
  plugin_.driver().begin_phase(plugin_.name(name), iteration, static_cast<spool::PhaseKind>(kind),
                               section);
  faults_.begin_phase(kind, section, iteration);
}

void EmulatedRank::end_phase() noexcept {
  faults_.end_phase();
  plugin_.driver().end_phase();
}

/// What was enqueued before goes on, as it would on a GPU.
void EmulatedRank::hang_before(const Operation& operation) {
  for (std::int64_t now_ns = monotonic_ns(); faults_.stops_host(operation, now_ns);
       now_ns = monotonic_ns()) {
    // Late enough for a rank that waits for this one to speak first.
    if (timeout_ && from_ns(now_ns - last_finish_ns_) > 2 * *timeout_) {
      throw std::runtime_error{"timed out: the rank has stopped enqueueing operations."};
    }
    if (watchdog_) watchdog_->feed();
    if (!progress()) rest(now_ns);
  }
}

std::int64_t EmulatedRank::enqueue(Operation operation) {
  hang_before(operation);
  const OperationSummary summary = summarize(operation);
  const std::optional<Group> group = operation.group;
  const spool::Operation record{.size_bytes = count_of(summary.size),
                                .ranks = group ? group->size : 0,
                                .peer = summary.root.value_or(spool::unknown),
                                .kind = plugin_.name(summary.kind),
                                .group = plugin_.name(group ? members(*group).name : ""),
                                .datatype = plugin_.name(summary.datatype),
                                .reduction = plugin_.name(summary.reduction),
                                .stream = plugin_.name(name_of(operation.on.stream))};
  const spool::Load load{to_ns(summary.compute), count_of(summary.sent), count_of(summary.received),
                         operation.on.after ? operation.on.after->operation : spool::unknown};
  const Ticket ticket{operation.on.stream.id, plugin_.driver().begin_operation(&record, &load)};
  longest_compute_ns_ = std::max(longest_compute_ns_, to_ns(summary.compute));
  if (unfinished_++ == 0) last_finish_ns_ = monotonic_ns();
  accept(ticket, std::move(operation));
  plugin_.driver().end_operation();
  return ticket.operation;
}

void EmulatedRank::finish(Ticket ticket, std::int64_t start_ns, std::int64_t end_ns,
                          std::optional<std::int64_t> wrong) {
  const spool::Outcome outcome{ticket.operation, start_ns, end_ns, wrong.value_or(spool::unknown)};
  plugin_.driver().outcome(&outcome);
  wrong_ += wrong.value_or(0);
  --unfinished_;
  last_finish_ns_ = std::max(last_finish_ns_, end_ns);
  if (heartbeat_) heartbeat_->beat();
  on_finished(ticket);
}

}  // namespace fabscope
