#pragma once

#include <array>
#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "plugin/record/periodic_thread.h"
#include "plugin/record/retention.h"
#include "plugin/record/ring.h"
#include "plugin/record/spool_writer.h"
#include "plugin/record/status_keeper.h"

namespace fabscope::plugin {

/// Takes records from any thread, and drains them to the spool on a thread of its own.
class Recorder {
  struct SharedRing;

 public:
  /// Remembers the ring that a caller's thread had, since finding it takes a call.
  class Shortcut {
    friend Recorder;
    SharedRing* ring_ = nullptr;
  };

  /// Slots for the transfers in flight on one connection.
  using OpenSlots = std::array<spool::Transfer, 256>;

  explicit Recorder(const RecordSettings& settings);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder();

  /// The data path: no lock, allocation or system call once the thread has its ring.
  void record(const spool::Transfer& transfer) noexcept { push(transfer_stream, transfer); }
  void record(const spool::Event& event) noexcept { push(event_stream, event); }
  /// The same for a transfer that `fill` writes in place.
  template <typename Fill>
  void record(Shortcut& shortcut, Fill&& fill) noexcept {
    SharedRing*& known = shortcut.ring_;
    if (!known || known->owner.load(std::memory_order_relaxed) != this_thread()) [[unlikely]] {
      known = own_ring(transfer_stream);
      if (!known) return;
    }
    known->push<spool::Transfer>(fill);
  }

  void attribute(std::string_view key, std::string_view value);
  spool::Name name(std::string_view text);
  void device(int index, const spool::Device& device);
  /// Returns its id.
  std::uint32_t connection(const spool::Connection& connection,
                           std::span<const spool::QueuePair> queue_pairs = {});
  void amend(std::uint32_t id, const spool::Connection& connection);
  void device_clock(int device, const spool::DeviceClock& reading);
  void counters(int device, const spool::CounterReading& reading,
                std::span<const spool::CounterValue> changed);
  void clock(const spool::Clock& alignment);

  /// Null if there is no room for them; the transfers are still recorded when they complete.
  OpenSlots* borrow_slots();
  void return_slots(OpenSlots* slots);

  /// Drains what is left and closes the spool. Later records go nowhere.
  void finish(bool complete);
  /// For a forked child, whose copy of the spool's lock would outlive the parent.
  void abandon() noexcept { spool_.abandon(); }

  [[nodiscard]] const std::filesystem::path& folder() const { return spool_.folder(); }
  /// No other recorder of this process has had it.
  [[nodiscard]] std::uint64_t serial() const { return serial_; }
  [[nodiscard]] std::uint64_t segment() const { return spool_.segment(); }

 private:
  enum Stream : std::size_t { event_stream, transfer_stream };

  struct SharedRing {
    /// For the owner: has `fill` write a record in its slot. Never waits: with no room, the record
    /// counts as lost.
    template <typename Record, typename Fill>
    void push(Fill&& fill) noexcept {
      std::byte* slot = in_use->free_slot();
      if (!slot && !(slot = overflow())) [[unlikely]]
        return;
      fill(*reinterpret_cast<Record*>(slot));
      in_use->accept();
    }
    /// Moves on to the spare, for good.
    [[gnu::cold]] std::byte* overflow() noexcept;

    std::unique_ptr<Ring> ring;  ///< Null if it could not be made.
    Stream stream;
    std::atomic<void*> owner{nullptr};  ///< The thread that has claimed it.
    Ring* in_use = nullptr;
    std::atomic<Ring*> spare{nullptr};
    const Ring* spare_of = nullptr;  ///< If this is another's spare. The recorder then owns it.
    /// For `add_spares`.
    std::uint64_t seen_accepted = 0;
    bool wanted_spare = false;
  };

  /// A thread's rings, which go back to the pool when it ends.
  struct Claims;

  static void* this_thread() noexcept { return __builtin_thread_pointer(); }

  template <typename Record>
  void push(Stream stream, const Record& record) noexcept {
    if (SharedRing* own = own_ring(stream)) {
      own->push<Record>([&](Record& slot) { slot = record; });
    }
  }
  /// For a record. If the thread can have no ring, it counts that record as lost and is null.
  SharedRing* own_ring(Stream stream) noexcept;
  std::shared_ptr<SharedRing> claim(Stream stream);
  std::shared_ptr<SharedRing> add_ring(Stream stream, void* owner = nullptr,
                                       const Ring* spare_of = nullptr);
  [[nodiscard]] std::vector<std::shared_ptr<SharedRing>> all_rings();
  /// A ring that fills so fast that a pause of the drain would overrun it gets a larger one.
  void add_spares();
  void write(spool::BlockKind kind, std::uint64_t first, std::span<const std::byte> payload);
  /// Returns whether a ring is filling fast.
  bool drain(bool is_last = false);
  /// Takes when its thread was last awake, and returns when it is now.
  std::int64_t note_stall(std::int64_t awake_ns);

  const std::uint64_t serial_;
  const std::uint64_t ring_records_, spare_records_;
  SpoolWriter spool_;
  StatusKeeper status_;
  Retention retention_;

  std::mutex making_mutex_;  ///< Held while a ring is made, which the drain must not wait for.
  std::mutex rings_mutex_;
  std::vector<std::shared_ptr<SharedRing>> rings_;
  Ring* loss_counter_ = nullptr;  ///< Also counts what never had a ring.
  std::int64_t spares_checked_ns_ = 0;

  std::mutex tables_mutex_;
  std::map<std::string, spool::Name, std::less<>> names_{{"", 0}};
  std::uint32_t connections_ = 0;
  std::vector<std::unique_ptr<Mapping>> slot_mappings_;
  std::vector<OpenSlots*> free_slots_;

  std::atomic<bool> finished_{false};
  std::uint64_t stalled_ns_ = 0;
  std::optional<PeriodicThread> stall_watch_, drain_;
  /// Folding a segment can take longer than a busy ring lasts, so the drain does not do it.
  std::optional<PeriodicThread> folding_;
};

}  // namespace fabscope::plugin
