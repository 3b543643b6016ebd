// The blocks and lists of spool files.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <span>
#include <stdexcept>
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

template <typename T>
T take_one(std::span<const char>& bytes) {
  const std::vector<T> values = take<T>(bytes, 1);
  if (values.empty()) throw std::runtime_error{"it is damaged"};
  return values.front();
}

/// One that begins with its count.
template <typename T>
std::vector<T> take_list(std::span<const char>& bytes) {
  return take<T>(bytes, take_one<std::uint64_t>(bytes));
}

template <typename T>
void put(std::vector<char>& bytes, const T& value) {
  static_assert(std::is_trivially_copyable_v<T>);
  const std::size_t end = bytes.size();
  bytes.resize(end + sizeof value);
  std::memcpy(&bytes[end], &value, sizeof value);
}

template <typename T>
void put_list(std::vector<char>& bytes, const std::vector<T>& list) {
  put(bytes, std::uint64_t{list.size()});
  for (const T& value : list) put(bytes, value);
}

template <typename T, typename Visit>
void for_each_record(std::span<const char> bytes, Visit&& visit) {
  for (; bytes.size() >= sizeof(T); bytes = bytes.subspan(sizeof(T))) {
    T record;
    std::memcpy(static_cast<void*>(&record), bytes.data(), sizeof record);
    visit(record);
  }
}

template <typename Map>
auto values_of(const Map& map) {
  std::vector<decltype(map.begin()->second)> all;
  all.reserve(map.size());
  for (const auto& entry : map) all.push_back(entry.second);
  return all;
}

/// Ids count up, so one far beyond the table is damage and must not become an allocation.
template <typename Rows>
auto& grown_to(Rows& rows, std::uint64_t id) {
  if (id < rows.size()) return rows[id];
  if (id > rows.size() + (1 << 24)) throw std::runtime_error{"it is damaged"};
  rows.resize(id + 1);
  return rows.back();
}

/// A damaged spool may hold any numbers.
constexpr std::int64_t wrapping_sum(std::int64_t one, std::int64_t other) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(one) +
                                   static_cast<std::uint64_t>(other));
}
constexpr std::int64_t wrapping_difference(std::int64_t one, std::int64_t other) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(one) -
                                   static_cast<std::uint64_t>(other));
}

/// FNV-1a.
inline std::uint64_t checksum_of(std::span<const char> bytes) {
  std::uint64_t sum = 0xcbf2'9ce4'8422'2325;
  for (const char byte : bytes) sum = (sum ^ static_cast<unsigned char>(byte)) * 0x100'0000'01b3;
  return sum;
}

/// With its length and checksum before it.
inline std::vector<char> checked(const std::vector<char>& body) {
  std::vector<char> bytes;
  put(bytes, std::array<std::uint64_t, 2>{body.size(), checksum_of(body)});
  bytes.insert(bytes.end(), body.begin(), body.end());
  return bytes;
}

/// Empty unless the file is whole.
inline std::optional<std::vector<char>> read_checked(const std::filesystem::path& path) {
  constexpr std::uint64_t max_bytes = 256 << 20;
  std::ifstream file{path, std::ios::binary};
  std::array<std::uint64_t, 2> head{};
  if (!file.read(reinterpret_cast<char*>(head.data()), sizeof head) || head[0] > max_bytes)
    return std::nullopt;
  std::vector<char> body(head[0]);
  if (!file.read(body.data(), std::ssize(body)) || checksum_of(body) != head[1])
    return std::nullopt;
  return body;
}

inline std::filesystem::path events_of(const std::filesystem::path& spool, std::uint64_t segment) {
  return spool / (events_prefix + std::to_string(segment));
}
inline std::filesystem::path transfers_of(const std::filesystem::path& spool,
                                          std::uint64_t segment) {
  return spool / (transfers_prefix + std::to_string(segment));
}

/// Calls `visit(header, payload)` for each whole block. A last block that is cut short is normal
/// after a kill. Returns false if the file holds something that is no block at all.
template <typename Visit>
bool for_each_block(const std::filesystem::path& path, Visit&& visit) {
  // Once it is open, its process may remove it.
  std::ifstream file{path, std::ios::binary | std::ios::ate};
  if (!file) return false;
  auto left = static_cast<std::uintmax_t>(file.tellg());
  file.seekg(0);
  std::vector<char> payload;
  BlockHeader header{};
  while (left >= sizeof header && file.read(reinterpret_cast<char*>(&header), sizeof header)) {
    if (!is_magic(header.magic)) return false;
    left -= sizeof header;
    if (header.bytes > left) break;
    left -= header.bytes;
    payload.resize(header.bytes);
    if (!file.read(payload.data(), header.bytes)) return false;
    visit(header, std::span<const char>{payload});
  }
  return true;
}

}  // namespace fabscope::spool
