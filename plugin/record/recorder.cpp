#include "plugin/record/recorder.h"

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>

#include "plugin/error.h"
#include "plugin/os/bytes.h"
#include "plugin/os/clock.h"
#include "plugin/os/host_name.h"

namespace fabscope::plugin {
namespace {

using namespace std::chrono_literals;

std::atomic<std::uint64_t> recorders_made{0};

/// A hypervisor or a disk can hold the drain up for this long.
constexpr double usual_pause_ns = 100e6;
constexpr std::uint64_t spare_factor = 16;
constexpr std::chrono::nanoseconds stall_period = 10ms, min_stall = 25ms;

}  // namespace

struct Recorder::Claims {
  std::uint64_t recorder = 0;
  std::array<std::shared_ptr<SharedRing>, 2> rings;

  void release() {
    for (auto& ring : rings) {
      if (ring) ring->owner.store(nullptr, std::memory_order_release);
      ring.reset();
    }
    recorder = 0;
  }
  ~Claims() { release(); }
};

Recorder::Recorder(const RecordSettings& settings)
    : serial_{++recorders_made},
      ring_records_{settings.ring_records},
      spare_records_{std::min(ring_records_ * spare_factor,
                              std::bit_floor(settings.keep_bytes() / 4 / spool::record_bytes))},
      spool_{settings},
      status_{spool_, settings.is_emulated},
      retention_{spool_, settings} {
  // Made now, so that the first transfer does not pay for them.
  loss_counter_ = add_ring(event_stream)->ring.get();
  add_ring(transfer_stream);

  const auto wall_clock = read_against_ours(8, unix_ns);
  attribute("clock_zero_unix_ns", fmt::to_string(wall_clock.value - wall_clock.local_ns));
  attribute("started_unix_ns", fmt::to_string(wall_clock.value));
  attribute("host", host_name());
  attribute("pid", fmt::to_string(::getpid()));
  attribute("fabscope_version", FABSCOPE_VERSION);
  spares_checked_ns_ = monotonic_ns();
  drain_.emplace("fabscope drain", 10ms, [this] { return drain() ? 1ms : 10ms; });
  stall_watch_.emplace("fabscope stalls", stall_period,
                       [this, awake_ns = monotonic_ns()]() mutable {
                         awake_ns = note_stall(awake_ns);
                         return stall_period;
                       });
  folding_.emplace("fabscope fold", 10ms, [this, is_first = true]() mutable {
    // On a core that they share, the drain must come first. This changes only the calling thread.
    if (std::exchange(is_first, false)) std::ignore = ::nice(10);
    add_spares();
    retention_.enforce();
    return 50ms;
  });
}

Recorder::~Recorder() {
  guarded("finish", [&] { finish(false); });
}

Recorder::SharedRing* Recorder::own_ring(Stream stream) noexcept {
  thread_local Claims claims;
  if (claims.recorder != serial_) [[unlikely]] {
    claims.release();
    claims.recorder = serial_;
  }
  std::shared_ptr<SharedRing>& mine = claims.rings[stream];
  if (!mine) [[unlikely]] {
    guarded("record", [&] {
      mine = std::make_shared<SharedRing>();  // Stays empty if the claim fails, which warns once.
      mine = claim(stream);
    });
  }
  if (mine && mine->ring) return mine.get();
  loss_counter_->count_lost();
  return nullptr;
}

std::shared_ptr<Recorder::SharedRing> Recorder::claim(Stream stream) {
  for (const auto& ring : all_rings()) {
    void* nobody = nullptr;
    if (ring->stream == stream && ring->owner.compare_exchange_strong(nobody, this_thread())) {
      return ring;
    }
  }
  return add_ring(stream, this_thread());
}

std::shared_ptr<Recorder::SharedRing> Recorder::add_ring(Stream stream, void* owner,
                                                         const Ring* spare_of) {
  const std::scoped_lock making{making_mutex_};
  const auto path = spool_.mapped_file(fmt::format("{}{}", spool::ring_prefix, rings_.size()));
  auto shared = std::make_shared<SharedRing>();
  shared->stream = stream;
  shared->owner = owner;
  shared->spare_of = spare_of;
  shared->ring = std::make_unique<Ring>(
      path, stream == event_stream ? spool::BlockKind::events : spool::BlockKind::transfers,
      spare_of ? spare_records_ : ring_records_);
  shared->in_use = shared->ring.get();
  const std::scoped_lock lock{rings_mutex_};
  return rings_.emplace_back(shared);
}

std::vector<std::shared_ptr<Recorder::SharedRing>> Recorder::all_rings() {
  const std::scoped_lock lock{rings_mutex_};
  return rings_;
}

void Recorder::add_spares() {
  if (spare_records_ <= ring_records_) return;
  const std::int64_t now_ns = monotonic_ns();
  const auto elapsed_ns = static_cast<double>(now_ns - std::exchange(spares_checked_ns_, now_ns));
  for (const auto& each : all_rings()) {
    if (each->stream != transfer_stream || each->spare_of || each->wanted_spare) continue;
    const std::uint64_t before = std::exchange(each->seen_accepted, each->ring->accepted());
    const double per_ns = static_cast<double>(each->seen_accepted - before) / elapsed_ns;
    each->wanted_spare = per_ns * usual_pause_ns > static_cast<double>(ring_records_);
    if (!each->wanted_spare) continue;
    // Without room for it, the first ring goes on alone.
    guarded("spare ring",
            [&] { each->spare = add_ring(transfer_stream, this, each->ring.get())->ring.get(); });
  }
}

std::byte* Recorder::SharedRing::overflow() noexcept {
  if (Ring* larger = spare.load(std::memory_order_acquire)) in_use = larger;
  std::byte* slot = in_use->free_slot();
  if (!slot) in_use->count_lost();
  return slot;
}

void Recorder::write(spool::BlockKind kind, std::uint64_t first,
                     std::span<const std::byte> payload) {
  status_.add(kind, first, payload);
  if (!spool_.write(kind, first, payload)) loss_counter_->count_lost();
}

void Recorder::attribute(std::string_view key, std::string_view value) {
  const std::string pair = fmt::format("{}{}{}", key, '\0', value);
  write(spool::BlockKind::attribute, 0, std::as_bytes(std::span{pair}));
}

spool::Name Recorder::name(std::string_view text) {
  const std::scoped_lock lock{tables_mutex_};
  if (const auto known = names_.find(text); known != names_.end()) return known->second;
  const auto name = static_cast<spool::Name>(names_.size());
  names_.emplace(text, name);
  write(spool::BlockKind::name, name, std::as_bytes(std::span{text}));
  return name;
}

void Recorder::device(int index, const spool::Device& device) {
  write(spool::BlockKind::device, static_cast<std::uint64_t>(index), bytes_of(device));
}

std::uint32_t Recorder::connection(const spool::Connection& connection,
                                   std::span<const spool::QueuePair> queue_pairs) {
  const std::scoped_lock lock{tables_mutex_};
  amend(connections_, connection);
  if (!queue_pairs.empty()) {
    write(spool::BlockKind::queue_pairs, connections_, std::as_bytes(queue_pairs));
  }
  return connections_++;
}

void Recorder::amend(std::uint32_t id, const spool::Connection& connection) {
  write(spool::BlockKind::connection, id, bytes_of(connection));
}

void Recorder::device_clock(int device, const spool::DeviceClock& reading) {
  write(spool::BlockKind::device_clock, static_cast<std::uint64_t>(device), bytes_of(reading));
}

void Recorder::counters(int device, const spool::CounterReading& reading,
                        std::span<const spool::CounterValue> changed) {
  std::vector<std::byte> payload(sizeof reading + changed.size_bytes());
  std::ranges::copy(std::as_bytes(changed),
                    std::ranges::copy(bytes_of(reading), payload.begin()).out);
  write(spool::BlockKind::counters, static_cast<std::uint64_t>(device), payload);
}

void Recorder::clock(const spool::Clock& alignment) {
  write(spool::BlockKind::clock, 0, bytes_of(alignment));
}

Recorder::OpenSlots* Recorder::borrow_slots() {
  constexpr std::size_t per_mapping = 4;  // 64 KiB, a multiple of every page size.
  constexpr std::size_t bytes = per_mapping * sizeof(OpenSlots);
  const std::scoped_lock lock{tables_mutex_};
  if (free_slots_.empty()) {
    try {
      slot_mappings_.push_back(std::make_unique<Mapping>(spool_.mapped_file(spool::open_file),
                                                         slot_mappings_.size() * bytes, bytes));
    } catch (const std::runtime_error&) {
      return nullptr;
    }
    auto* slots = reinterpret_cast<OpenSlots*>(slot_mappings_.back()->data());
    for (std::size_t i = 0; i < per_mapping; ++i) free_slots_.push_back(slots + i);
  }
  OpenSlots* slots = free_slots_.back();
  free_slots_.pop_back();
  return slots;
}

void Recorder::return_slots(OpenSlots* slots) {
  const std::scoped_lock lock{tables_mutex_};
  free_slots_.push_back(slots);
}

void Recorder::finish(bool complete) {
  if (finished_.exchange(true)) return;
  stall_watch_.reset();
  drain_.reset();
  folding_.reset();
  drain();
  guarded("fold", [&] { retention_.enforce(); });
  if (complete) attribute("complete", "1");
  drain(true);
  spool_.close();
}

/// A thread that only sleeps wakes this late only if its process was stopped, or had no CPU.
std::int64_t Recorder::note_stall(std::int64_t awake_ns) {
  const std::int64_t now_ns = monotonic_ns();
  if (now_ns - awake_ns < (stall_period + min_stall).count()) return now_ns;
  // It began at some time in the sleep.
  const std::int64_t from_ns = awake_ns + stall_period.count() / 2;
  for (const std::int64_t time_ns : {from_ns, now_ns}) {
    stalled_ns_ += time_ns - from_ns;
    counters(spool::unknown, {time_ns, 0, 0}, {{{name(spool::stall_gauge), stalled_ns_}}});
  }
  return monotonic_ns();
}

bool Recorder::drain(bool is_last) {
  const auto rings = all_rings();
  bool busy = false, has_lost = false;
  for (std::uint32_t index = 0; index < rings.size(); ++index) {
    Ring& ring = *rings[index]->ring;
    has_lost |= rings[index]->stream == event_stream && ring.lost() > 0;
    const std::uint64_t start = ring.tail();
    // At most one lap, so that a busy thread cannot starve the others.
    while (ring.tail() - start < ring.capacity()) {
      const auto records = ring.oldest(spool_.block_records());
      // A spare's records are the newer ones.
      if (const Ring* first = rings[index]->spare_of; first && first->tail() < first->accepted())
        break;
      if (records.empty() || !spool_.write(ring.kind(), ring.tail(), records, index)) break;
      status_.add(ring.kind(), ring.tail(), records);
      ring.release(records.size() / spool::record_bytes);
      retention_.keep_up();
    }
    busy |= ring.tail() - start > ring_records_ / 64;
  }
  spool_.beat();
  status_.publish(has_lost, is_last);
  return busy;
}

}  // namespace fabscope::plugin
