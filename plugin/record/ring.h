#pragma once

#include <algorithm>
#include <atomic>
#include <span>

#include "plugin/record/mapping.h"
#include "plugin/record/spool_format.h"

namespace fabscope::plugin {

/// Records on their way from one thread to the drain, in a mapped file.
class Ring {
 public:
  /// `capacity` is a power of two.
  Ring(const std::filesystem::path& path, spool::BlockKind kind, std::uint64_t capacity)
      : mapping_{path, 0, sizeof(spool::RingHeader) + capacity * spool::record_bytes},
        header_{*reinterpret_cast<spool::RingHeader*>(mapping_.data())},
        records_{mapping_.data() + sizeof(spool::RingHeader)},
        capacity_{capacity} {
    header_.kind = kind;
    header_.capacity = capacity;
    header_.magic = spool::magic;
  }

  /// For the owning thread: where the next record goes, or null if the ring is full.
  [[nodiscard]] std::byte* free_slot() noexcept {
    const std::uint64_t head = header_.head;
    if (head - seen_tail_ == capacity_) [[unlikely]] {
      seen_tail_ = std::atomic_ref{header_.tail}.load(std::memory_order_acquire);
      if (head - seen_tail_ == capacity_) return nullptr;
    }
    __builtin_prefetch(slot(head + 8), 1);
    return slot(head);
  }
  /// Once that slot is filled.
  void accept() noexcept {
    std::atomic_ref{header_.head}.store(header_.head + 1, std::memory_order_release);
  }

  void count_lost() noexcept {
    std::atomic_ref{header_.lost}.fetch_add(1, std::memory_order_relaxed);
  }
  [[nodiscard]] std::uint64_t lost() const {
    return std::atomic_ref{header_.lost}.load(std::memory_order_relaxed);
  }
  [[nodiscard]] std::uint64_t accepted() const {
    return std::atomic_ref{header_.head}.load(std::memory_order_acquire);
  }

  /// For the drain: the oldest records, up to `maximum` and the end of the buffer.
  [[nodiscard]] std::span<const std::byte> oldest(std::uint64_t maximum) const {
    const std::uint64_t count =
        std::min({maximum, accepted() - tail(), capacity_ - tail() % capacity_});
    return {slot(tail()), count * spool::record_bytes};
  }
  void release(std::uint64_t records) {
    std::atomic_ref{header_.tail}.store(tail() + records, std::memory_order_release);
  }
  [[nodiscard]] std::uint64_t tail() const { return header_.tail; }
  [[nodiscard]] std::uint64_t capacity() const { return capacity_; }
  [[nodiscard]] spool::BlockKind kind() const { return header_.kind; }

 private:
  [[nodiscard]] std::byte* slot(std::uint64_t position) const {
    return records_ + (position & (capacity_ - 1)) * spool::record_bytes;
  }

  Mapping mapping_;
  spool::RingHeader& header_;
  std::byte* records_;
  std::uint64_t capacity_;
  std::uint64_t seen_tail_ = 0;
};

}  // namespace fabscope::plugin
