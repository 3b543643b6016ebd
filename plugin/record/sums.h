// Both the recorder, when it reaches its cap, and sealing add transfers up, so the totals are the
// same whichever did.
#pragma once

#include <array>
#include <bit>
#include <map>
#include <utility>

#include "plugin/record/spool_reading.h"

namespace fabscope::spool {

/// Exact sums over completed transfers.
class Sums {
 public:
  struct OperationTotal : Total, Beginning {};

  void add(const Transfer& transfer) {
    if (!add_to_connection(transfer)) return;
    const Attribution whose{transfer.attribution};
    add(OperationTotal{{Attribution{whose.rank(), whose.operation()}.bits(), transfer.connection, 1,
                        transfer.bytes, transfer.posted_ns, transfer.completed_ns},
                       {transfer.ready_ns, transfer.completed_ns}});
  }

  /// And not to its operation. Returns whether it is a whole transfer that has completed.
  bool add_to_connection(const Transfer& transfer) {
    const bool is_share = transfer.flags & Transfer::share;
    ++records_;
    shares_ += is_share;
    if (transfer.completed_ns == unknown) return false;
    // A transfer that was shared out has no queue pair, so no queue pair's bytes count twice.
    add(QueuePairTotal{transfer.connection, transfer.queue_pair, 1, transfer.bytes,
                       !is_share && (transfer.flags & Transfer::on_gpu) ? transfer.bytes : 0});
    if (is_share) return false;
    const auto took =
        static_cast<std::uint64_t>(wrapping_difference(transfer.completed_ns, transfer.posted_ns));
    add(Bucket{transfer.connection, static_cast<std::uint32_t>(std::bit_width(took)), 1});
    return true;
  }

  /// Adds all but the operations to `other`, and begins anew with them.
  void hand_over(Sums& other) {
    other.records_ += std::exchange(records_, 0);
    other.shares_ += std::exchange(shares_, 0);
    for (const auto& entry : std::exchange(buckets_, {})) other.add(entry.second);
    for (const auto& entry : std::exchange(queue_pairs_, {})) other.add(entry.second);
  }

  /// Removes those that are wanted.
  template <typename Wanted>
  std::vector<OperationTotal> take_totals(const Wanted& is_wanted) {
    std::vector<OperationTotal> taken;
    totals_.erase_if([&](const auto& entry) {
      return is_wanted(entry.second) && (taken.push_back(entry.second), true);
    });
    return taken;
  }

  /// As the payload of a `folded` block.
  [[nodiscard]] std::vector<char> folded() const {
    std::vector<char> payload;
    put(payload, Folded{records_, totals_.size(), buckets_.size()});
    for (const auto& entry : totals_) put(payload, static_cast<const Total&>(entry.second));
    for (const auto& entry : buckets_) put(payload, entry.second);
    put(payload, shares_);
    for (const auto& entry : totals_) put(payload, static_cast<const Beginning&>(entry.second));
    for (const auto& entry : queue_pairs_) put(payload, entry.second);
    return payload;
  }

  void add_folded(std::span<const char> payload) {
    for (const Folded& folded : take<Folded>(payload, 1)) {
      records_ += folded.records;
      const auto totals = take<Total>(payload, folded.totals);
      for (const Bucket& bucket : take<Bucket>(payload, folded.buckets)) add(bucket);
      for (const std::uint64_t shares : take<std::uint64_t>(payload, 1)) shares_ += shares;
      auto firsts = take<Beginning>(payload, totals.size());
      firsts.resize(totals.size(), {unknown, unknown});
      for (std::size_t i = 0; i < totals.size(); ++i) add(OperationTotal{totals[i], firsts[i]});
      for (const QueuePairTotal& qp : take<QueuePairTotal>(payload)) add(qp);
    }
  }

  /// Those added, whether complete or not, and how many of them were shares.
  [[nodiscard]] std::uint64_t records() const { return records_; }
  [[nodiscard]] std::uint64_t shares() const { return shares_; }
  [[nodiscard]] std::size_t total_count() const { return totals_.size(); }
  [[nodiscard]] std::vector<Bucket> buckets() const { return values_of(buckets_); }
  [[nodiscard]] std::vector<QueuePairTotal> queue_pairs() const { return values_of(queue_pairs_); }

 private:
  /// A map that finds the rows of the last transfers without a search.
  template <typename T>
  class Table {
   public:
    using Key = std::pair<std::uint64_t, std::uint64_t>;
    using Iterator = typename std::map<Key, T>::const_iterator;

    Table() = default;
    Table(const Table& other) : rows_{other.rows_} {}
    Table(Table&& other) noexcept { *this = std::move(other); }
    Table& operator=(const Table& other) { return *this = Table{other}; }
    Table& operator=(Table&& other) noexcept {
      rows_ = std::move(other.rows_);
      recent_ = other.recent_ = {};
      return *this;
    }
    ~Table() = default;

    /// The key's row. If it has none, `first` becomes it and the result is null.
    T* find_or_add(Key key, const T& first) {
      auto*& recent = recent_[(key.first * 37 + key.second) % recent_.size()];
      if (recent && recent->first == key) return &recent->second;
      const auto [entry, is_new] = rows_.try_emplace(key, first);
      recent = &*entry;
      return is_new ? nullptr : &entry->second;
    }

    void erase_if(const auto& predicate) {
      std::erase_if(rows_, predicate);
      recent_ = {};
    }

    [[nodiscard]] Iterator begin() const { return rows_.begin(); }
    [[nodiscard]] Iterator end() const { return rows_.end(); }
    [[nodiscard]] std::size_t size() const { return rows_.size(); }

   private:
    std::map<Key, T> rows_;
    std::array<std::pair<const Key, T>*, 256> recent_{};
  };

  void add(const OperationTotal& part) {
    OperationTotal* const known = totals_.find_or_add({part.attribution, part.connection}, part);
    if (!known) return;
    OperationTotal& total = *known;
    total.transfers += part.transfers;
    total.bytes += part.bytes;
    total.first_ready_ns = std::min(total.first_ready_ns, part.first_ready_ns);
    total.first_completed_ns = std::min(total.first_completed_ns, part.first_completed_ns);
    total.first_posted_ns = std::min(total.first_posted_ns, part.first_posted_ns);
    total.last_completed_ns = std::max(total.last_completed_ns, part.last_completed_ns);
  }

  void add(const Bucket& part) {
    Bucket* const known = buckets_.find_or_add({part.connection, part.bucket}, part);
    if (known) known->transfers += part.transfers;
  }

  void add(const QueuePairTotal& part) {
    QueuePairTotal* const known =
        queue_pairs_.find_or_add({part.connection, part.queue_pair}, part);
    if (!known) return;
    known->messages += part.messages;
    known->bytes += part.bytes;
    known->gpu_bytes += part.gpu_bytes;
  }

  std::uint64_t records_ = 0;
  std::uint64_t shares_ = 0;
  Table<OperationTotal> totals_;
  Table<Bucket> buckets_;
  Table<QueuePairTotal> queue_pairs_;
};

}  // namespace fabscope::spool
