// Reads the blocks of spool files.
#pragma once

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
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

}  // namespace fabscope::spool
