// A spool's `status` file, which its process rewrites twice a second. It is small however long the
// job has run, and shows that the process lives.
#pragma once

#include <optional>

#include "plugin/record/positions.h"
#include "plugin/record/spool_reading.h"
#include "plugin/record/step_clock.h"

namespace fabscope::spool {

inline constexpr const char* status_file = "status";

struct StatusHead {
  [[nodiscard]] std::int64_t seen_unix_ns() const { return clock_zero_unix_ns + seen_ns; }

  std::int64_t rank = unknown, ranks = unknown;
  Label<64> host;
  std::int64_t clock_zero_unix_ns = 0;
  std::int64_t seen_ns = unknown;
  std::int64_t progress_ns = unknown;  ///< Its last call, or end of an operation or a transfer.
  std::int64_t io_ns = unknown;        ///< When it last read or wrote files in bulk.
  std::int64_t is_in_checkpoint = 0;
  std::int64_t is_complete = 0;
  Step step;
};

/// Since the process began, as are all totals.
struct PortTotal {
  Label<32> device;
  std::array<std::uint64_t, 2> bytes{};  ///< By Direction.
};

/// Of the collectives that were timed on the GPU.
struct CollectiveTotal {
  Label<16> kind;
  std::int64_t ranks;
  std::int64_t bytes = 0, time_ns = 0;
};

struct Status : StatusHead {
  std::vector<PortTotal> ports;
  std::vector<CollectiveTotal> collectives;
  std::vector<Position> positions;
};

/// FNV-1a. The file is rewritten in place, so a reader can meet half of each version.
inline std::uint64_t checksum_of(std::span<const char> bytes) {
  std::uint64_t sum = 0xcbf2'9ce4'8422'2325 + magic;
  for (const char byte : bytes) sum = (sum ^ static_cast<unsigned char>(byte)) * 0x100'0000'01b3;
  return sum;
}

/// Its length and checksum, and then lists that each begin with their count.
inline std::vector<char> to_bytes(const Status& status) {
  std::vector<char> bytes(2 * sizeof(std::uint64_t));
  const auto put = [&]<typename T>(const T& value) {
    const auto* first = reinterpret_cast<const char*>(&value);
    bytes.insert(bytes.end(), first, first + sizeof(T));
  };
  const auto put_list = [&](const auto& list) {
    put(std::uint64_t{list.size()});
    std::ranges::for_each(list, put);
  };
  put(static_cast<const StatusHead&>(status));
  put_list(status.ports);
  put_list(status.collectives);
  for (const Position& position : status.positions) {
    put(static_cast<const PositionHead&>(position));
    put_list(position.calls);
    put_list(position.messages);
  }
  const auto body = std::span{bytes}.subspan(2 * sizeof(std::uint64_t));
  const std::array<std::uint64_t, 2> head{body.size(), checksum_of(body)};
  std::memcpy(bytes.data(), head.data(), sizeof head);
  return bytes;
}

/// Empty if the spool has none, or none that is whole.
inline std::optional<Status> read_status(const std::filesystem::path& spool) {
  constexpr std::uint64_t max_bytes = 64 << 20;
  std::ifstream file{spool / status_file, std::ios::binary};
  std::array<std::uint64_t, 2> head{};
  if (!file.read(reinterpret_cast<char*>(head.data()), sizeof head) ||
      head[0] < sizeof(StatusHead) || head[0] > max_bytes)
    return std::nullopt;
  std::vector<char> all(head[0]);
  if (!file.read(all.data(), std::ssize(all)) || checksum_of(all) != head[1]) return std::nullopt;
  std::span<const char> bytes{all};
  const auto take_list = [&]<typename T>(std::vector<T>& list) {
    for (const std::uint64_t count : take<std::uint64_t>(bytes, 1)) list = take<T>(bytes, count);
  };
  Status status{take<StatusHead>(bytes, 1).front(), {}, {}, {}};
  take_list(status.ports);
  take_list(status.collectives);
  while (bytes.size() >= sizeof(PositionHead)) {
    Position& position =
        status.positions.emplace_back(Position{take<PositionHead>(bytes, 1).front(), {}, {}});
    take_list(position.calls);
    take_list(position.messages);
  }
  return status;
}

}  // namespace fabscope::spool
