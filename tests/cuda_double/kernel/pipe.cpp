// Simple puts bare data in a slot and then advances a counter. LL and LL128 cut the data into lines
// that each end with the slot's number, and the receiver watches for that instead.
#include "tests/cuda_double/kernel/pipe.h"

#include <atomic>
#include <chrono>
#include <thread>

namespace fabscope::cuda_double {
namespace {

/// A line is `Payload` bytes and a flag. A transfer is a whole number of runs of `Run` lines.
template <std::size_t Payload, typename Flag, std::size_t Run>
struct Line {
  std::array<std::byte, Payload> payload;
  Flag flag;

  static constexpr std::size_t count_for(std::size_t bytes) {
    return round_up(bytes, Payload * Run) / Payload;
  }
};
using LlLine = Line<4, std::uint32_t, 2>;
using Ll128Line = Line<120, std::uint64_t, 16>;
static_assert(sizeof(LlLine) == 8 && sizeof(Ll128Line) == 128);

template <typename Condition>
void wait_until(const Block& block, Condition condition) {
  for (int tries = 0; !condition() && !std::atomic_ref{*block.tables.aborted}; ++tries) {
    // There are far more threads than cores, and the proxies need them.
    if (tries < 4) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds{std::min(tries * 10, 1000)});
    }
  }
}

/// Returns the bytes that the lines take.
template <typename L>
std::size_t write_lines(std::byte* slot, ConstData data, std::uint64_t number) {
  const std::span lines{reinterpret_cast<L*>(slot), L::count_for(data.size())};
  for (std::size_t i = 0; i < lines.size(); ++i) {
    L& line = lines[i];
    std::ranges::copy(piece(data, i, line.payload.size()), line.payload.begin());
    std::atomic_ref{line.flag}.store(number, std::memory_order_release);
  }
  return lines.size_bytes();
}

template <typename L>
void read_lines(const Block& block, std::byte* slot, Data data, std::uint64_t number) {
  const std::span lines{reinterpret_cast<L*>(slot), L::count_for(data.size())};
  const auto flag = static_cast<decltype(L::flag)>(number);
  for (std::size_t i = 0; i < lines.size(); ++i) {
    L& line = lines[i];
    wait_until(block, [&] { return std::atomic_ref{line.flag} == flag; });
    const Data part = piece(data, i, line.payload.size());
    std::copy_n(line.payload.begin(), part.size(), part.begin());
  }
}

}  // namespace

Pipe::Pipe(const Block& block, layout::Connection& connection, Framing framing)
    : block{block}, connection{connection}, framing{framing} {
  connection.position = round_up(connection.position, framing.slices * framing.slices);
}

/// A small chunk is not cut up: it goes in the first slice, and the second is sent empty.
std::size_t Pipe::slice_bytes(std::size_t chunk_bytes) const {
  if (framing.slices == 1) return chunk_bytes;
  const std::size_t even =
      round_up(chunk_bytes, 16 * framing.element_bytes * framing.slices) / framing.slices;
  return std::max(even, connection.simple_slot_bytes * framing.slices / 32);
}

std::byte* Pipe::slot_entry() const {
  if (!connection.slot_table) return nullptr;
  return connection.slot_table + connection.position % layout::slots * block.release.slot.bytes;
}

std::byte* Pipe::slot_data() const {
  std::byte* buffer = connection.buffers[framing.protocol];
  const std::uint64_t index = connection.position % layout::slots;
  if (framing.protocol != layout::simple) {
    return buffer + index * (block.communicator.buffer_bytes[framing.protocol] / layout::slots);
  }
  if (std::byte* entry = slot_entry(); entry && layout::field<int>(entry, 0) == 1) {
    return buffer + layout::field<int>(entry, block.release.slot.offset_at);
  }
  return buffer + index * connection.simple_slot_bytes;
}

void Pipe::await(std::uint64_t* counter, std::uint64_t ahead) const {
  wait_until(block, [&] {
    return std::atomic_ref{*counter} + ahead >= connection.position + framing.slices;
  });
}

void Pipe::advance(std::uint64_t* counter) {
  connection.position += framing.slices;
  std::atomic_ref<std::uint64_t>{*counter}.store(connection.position);
}

void Sender::send(ConstData chunk) {
  for (std::uint64_t slice = 0; slice < framing.slices; ++slice) {
    const ConstData part = piece(chunk, slice, slice_bytes(chunk.size()));
    await(connection.emptied, layout::slots);
    if (std::atomic_ref{*block.tables.aborted}) return;  // The slot may have no place yet.
    std::size_t bytes = part.size();
    if (framing.protocol == layout::ll) {
      bytes = write_lines<LlLine>(slot_data(), part, connection.position + 1);
    } else if (framing.protocol == layout::ll128) {
      bytes = write_lines<Ll128Line>(slot_data(), part, connection.position + 1);
    } else {
      std::ranges::copy(part, slot_data());
    }
    if (std::byte* entry = slot_entry()) {
      std::atomic_ref{layout::field<std::size_t>(entry, block.release.slot.size_at)}.store(bytes);
    }
    advance(connection.filled);
  }
}

Receiver::Receiver(const Block& on, layout::Connection& from, Framing how) : Pipe{on, from, how} {
  // Gives back the slots that rounding has skipped.
  std::atomic_ref<std::uint64_t>{*connection.emptied}.store(connection.position);
}

void Receiver::receive(Data chunk) {
  for (std::uint64_t slice = 0; slice < framing.slices; ++slice) {
    const Data part = piece(chunk, slice, slice_bytes(chunk.size()));
    if (framing.protocol == layout::ll) {
      read_lines<LlLine>(block, slot_data(), part, connection.position + 1);
    } else if (framing.protocol == layout::ll128) {
      // LL128 needs each line to arrive whole. A socket's copy can store the flag before the other
      // cache line, so here the counter must come first.
      await(connection.filled, 0);
      read_lines<Ll128Line>(block, slot_data(), part, connection.position + 1);
    } else {
      await(connection.filled, 0);
      if (std::atomic_ref{*block.tables.aborted}) return;
      std::copy_n(slot_data(), part.size(), part.begin());
    }
    advance(connection.emptied);
  }
}

}  // namespace fabscope::cuda_double
