// Reads spool files and adds their transfers up. Both the recorder, when it reaches its cap, and
// sealing do this, so the totals are the same whichever did.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <span>
#include <vector>

#include "plugin/record/spool_format.h"

namespace fabscope::spool {

/// Takes `count` values off the front of `bytes`, or as many as it holds.
template <typename T>
std::vector<T> take(std::span<const char>& bytes, std::size_t count = SIZE_MAX) {
  std::vector<T> values(std::min(count, bytes.size() / sizeof(T)));
  if (!values.empty()) std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
  bytes = bytes.subspan(values.size() * sizeof(T));
  return values;
}

/// Calls `visit(header, payload)` for each whole block. A last block that is cut short is normal
/// after a kill. Returns false if the file holds something that is no block at all.
template <typename Visit>
bool for_each_block(const std::filesystem::path& path, Visit&& visit) {
  std::ifstream file{path, std::ios::binary};
  if (!file) return false;
  std::uintmax_t left = std::filesystem::file_size(path);
  std::vector<char> payload;
  BlockHeader header{};
  while (left >= sizeof header && file.read(reinterpret_cast<char*>(&header), sizeof header)) {
    if (header.magic != magic) return false;
    left -= sizeof header;
    if (header.bytes > left) break;
    left -= header.bytes;
    payload.resize(header.bytes);
    if (!file.read(payload.data(), header.bytes)) return false;
    visit(header, std::span<const char>{payload});
  }
  return true;
}

/// Exact sums over completed transfers.
class Sums {
 public:
  void add(const Transfer& transfer) {
    if (transfer.completed_ns == unknown) return;
    const Attribution whose{transfer.attribution};
    add(Total{Attribution{whose.rank(), whose.operation()}.bits(), transfer.connection, 1,
              transfer.bytes, transfer.posted_ns, transfer.completed_ns});
    const auto took = static_cast<std::uint64_t>(transfer.completed_ns - transfer.posted_ns);
    add(Bucket{transfer.connection, static_cast<std::uint32_t>(std::bit_width(took)), 1});
  }

  void add(const Total& part) {
    const auto [entry, is_new] = totals_.try_emplace({part.attribution, part.connection}, part);
    if (is_new) return;
    Total& total = entry->second;
    total.transfers += part.transfers;
    total.bytes += part.bytes;
    total.first_posted_ns = std::min(total.first_posted_ns, part.first_posted_ns);
    total.last_completed_ns = std::max(total.last_completed_ns, part.last_completed_ns);
  }

  void add(const Bucket& part) {
    const auto [entry, is_new] = buckets_.try_emplace({part.connection, part.bucket}, part);
    if (!is_new) entry->second.transfers += part.transfers;
  }

  [[nodiscard]] std::vector<Total> totals() const { return values(totals_); }
  [[nodiscard]] std::vector<Bucket> buckets() const { return values(buckets_); }

 private:
  template <typename T>
  using Table = std::map<std::pair<std::uint64_t, std::uint64_t>, T>;

  template <typename T>
  static std::vector<T> values(const Table<T>& table) {
    std::vector<T> all;
    all.reserve(table.size());
    for (const auto& entry : table) all.push_back(entry.second);
    return all;
  }

  Table<Total> totals_;
  Table<Bucket> buckets_;
};

}  // namespace fabscope::spool
