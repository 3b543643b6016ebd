#include "tests/scale/generator.h"

#include <bit>

#include "plugin/record/recorder.h"
#include "workloads/core/random.h"

namespace fabscope::testing {
namespace {

using spool::Event;
using spool::EventKind;

/// Says to a recorder what the plugin and the emulator would have said, to leave this trace.
class Dictation {
 public:
  Dictation(const trace::RankTrace& trace, plugin::Recorder& recorder)
      : trace_{trace},
        recorder_{recorder},
        rank_{static_cast<int>(trace.integer("rank"))},
        behind_ns_{rank_ == 0 ? 0 : static_cast<std::int64_t>(Random{rank_}.below(1ULL << 38))} {}

  void run() {
    describe();
    add_operations();
    add_counters();
    trace_.read_transfers([&](const trace::TransferRow& row) { add(row); }, [](const auto&) {});
  }

 private:
  [[nodiscard]] std::int64_t local(std::int64_t time_ns) const { return time_ns - behind_ns_; }
  spool::Name name(trace::Text text) { return recorder_.name(text); }

  void describe() {
    for (const char* key : {"host", "transport"}) recorder_.attribute(key, trace_.text(key));
    for (const char* key : {"rank", "ranks"})
      recorder_.attribute(key, std::to_string(trace_.integer(key)));
    recorder_.attribute("clock_zero_unix_ns",
                        std::to_string(1'800'000'000'000'000'000 + behind_ns_));
    recorder_.attribute("backend", "synthetic");
    recorder_.attribute("workloads", "[]");
    for (const trace::ClockRow& row : trace_.clock)
      recorder_.clock({local(row.local_ns), behind_ns_, row.error_ns});
    const trace::DeviceRow& device = trace_.devices.front();
    recorder_.device(0, {name(device.name), name(device.pci_path), 0, 0, device.port, device.mtu,
                         device.line_rate_bits_per_s, 0, name(device.link), 0, 1e9, INT64_MAX});
    // The NIC's clock counts the common clock's nanoseconds.
    for (const std::int64_t time_ns :
         {trace_.phases.front().start_ns, trace_.phases.back().end_ns + 1'000'000}) {
      recorder_.device_clock(0, {local(time_ns), static_cast<std::uint64_t>(time_ns), 100});
    }
    for (const trace::ConnectionRow& row : trace_.connections) {
      const spool::QueuePair qp{100, 100, spool::unknown, spool::unknown};
      recorder_.connection(
          {row.pair, local(trace_.phases.front().start_ns), row.peer, 0, 1,
           static_cast<spool::Direction>(row.direction), false, spool::Stamps::nic},
          {&qp, 1});
    }
  }

  void add_operations() {
    for (std::int64_t id = 0; const trace::PhaseRow& row : trace_.phases) {
      recorder_.record(Event{.kind = EventKind::phase_begin,
                             .id = id,
                             .phase_begin = {local(row.start_ns), row.iteration, name(row.name),
                                             spool::PhaseKind::measured, row.section}});
      recorder_.record(
          Event{.kind = EventKind::phase_end, .id = id++, .phase_end_ns = local(row.end_ns)});
    }
    // The emulator enqueues far ahead.
    const std::int64_t enqueued_ns = local(trace_.phases.front().start_ns);
    for (std::int64_t id = 0; const trace::OperationRow& row : trace_.operations) {
      recorder_.record(
          Event{.kind = EventKind::operation,
                .id = id,
                .operation = {enqueued_ns, row.size_bytes, row.phase, row.ranks, row.peer,
                              name(row.kind), name(row.group), 0, 0, name(row.stream)}});
      recorder_.record(
          Event{.kind = EventKind::load, .id = id, .load = {row.compute_ns, 0, 0, row.after}});
      recorder_.record(
          Event{.kind = EventKind::method, .id = id, .method = {row.communicator, row.sequence}});
      recorder_.record(Event{.kind = EventKind::outcome,
                             .id = id,
                             .outcome = {id, local(row.start_ns), local(row.end_ns), row.wrong}});
      ++id;
    }
  }

  void add_counters() {
    for (const trace::CounterRow& row : trace_.counters) {
      const spool::CounterValue value{name(row.name), row.value};
      recorder_.counters(0, {local(row.time_ns), 0, 1}, {&value, 1});
    }
  }

  void add(const trace::TransferRow& row) {
    spool::Transfer transfer{.ready_ns = local(row.ready_ns),
                             .posted_ns = local(row.posted_ns),
                             .completed_ns = local(row.completed_ns),
                             .stamp = row.nic_completed_ns,
                             .attribution = spool::Attribution{rank_, row.operation}.bits(),
                             .bytes = static_cast<std::uint32_t>(row.bytes),
                             .connection = static_cast<std::uint32_t>(row.connection),
                             .queue_pair = row.queue_pair};
    transfer.sequence = row.sequence;
    recorder_.record(transfer);
  }

  const trace::RankTrace& trace_;
  plugin::Recorder& recorder_;
  int rank_;
  std::int64_t behind_ns_;  ///< The rank's own clock.
};

}  // namespace

SyntheticRun lifelike_run(bool all_to_all, int ranks, int iterations, int pieces,
                          std::optional<int> slow_rank) {
  SyntheticRun run = all_to_all ? SyntheticRun::all_to_all(ranks) : SyntheticRun::ring(ranks);
  run.iterations = iterations;
  run.pieces = pieces;
  run.depth = 8;
  run.jitter_ns = 2000;
  if (slow_rank) run.slow_down(-1, *slow_rank, 0.5).slow_down(*slow_rank, -1, 0.5);
  return run;
}

std::filesystem::path record_rank(const SyntheticRun& run, int rank, const std::string& name,
                                  const std::filesystem::path& folder) {
  const trace::RankTrace trace = run.trace_of(rank);
  // No time passes between the records here, so a ring must hold them all.
  const std::uint64_t records =
      std::bit_ceil(std::max(trace.totals.size() * run.pieces, 5 * trace.operations.size()) + 64);
  plugin::RecordSettings settings{.folder = folder, .ring_records = records};
  settings.max_transfers = std::max(settings.max_transfers, records);
  plugin::Recorder recorder{settings};
  recorder.attribute("run", name);
  Dictation{trace, recorder}.run();
  recorder.finish(true);
  return recorder.folder();
}

}  // namespace fabscope::testing
