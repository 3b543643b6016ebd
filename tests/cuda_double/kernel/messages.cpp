// Sends and receives. A message is cut into a part for each of its channels, and that into chunks.
#include <thread>
#include <vector>

#include "tests/cuda_double/kernel/pipe.h"

namespace fabscope::cuda_double {
namespace {

enum Side { sending, receiving };

/// Which of a message's parts goes over this block's channel.
std::size_t part_index(const Block& block, const layout::Messages& work) {
  const std::size_t distance = (block.index - work.first_channel) & (work.all_channels - 1);
  if (!block.release.scatters_message_parts) return distance;
  std::size_t reversed = 0;
  for (std::size_t bit = 1; bit < work.all_channels; bit *= 2) {
    reversed = reversed * 2 + ((distance & bit) != 0);
  }
  return reversed;
}

Data part_of(const Block& block, const layout::Messages& work, Side side) {
  const std::size_t parts = work.channels[side];
  return piece(Data{work.data[side], work.bytes[side]}, part_index(block, work),
               round_up(work.bytes[side], parts * 4096) / parts);
}

void move_part(const Block& block, const layout::Messages& work, Side side) {
  const Data data = part_of(block, work, side);
  const std::size_t chunk = (8UL + work.chunk[side] % 8) << work.chunk[side] / 8 >> 1;
  const std::size_t chunks = std::max<std::size_t>(1, round_up(data.size(), chunk) / chunk);
  const Framing framing{work.uses_ll >> side & 1 ? layout::ll : layout::simple};
  layout::Peer& peer = *block.channel().peers[work.peer[side]];
  if (side == sending) {
    Sender sender{block, peer.to[1], framing};
    for (std::size_t i = 0; i < chunks; ++i) sender.send(piece(data, i, chunk));
  } else {
    Receiver receiver{block, peer.from[1], framing};
    for (std::size_t i = 0; i < chunks; ++i) receiver.receive(piece(data, i, chunk));
  }
}

}  // namespace

void run_messages(const Block& block, std::span<const layout::Messages> batch) {
  std::vector<std::jthread> threads;  // A batch uses each connection at most once.
  for (const layout::Messages& work : batch) {
    for (const Side side : {sending, receiving}) {
      if (part_index(block, work) >= work.channels[side]) continue;
      if (work.peer[side] == block.communicator.rank) {
        std::ranges::copy(part_of(block, work, sending), part_of(block, work, receiving).begin());
        break;
      }
      threads.emplace_back([&block, &work, side] { move_part(block, work, side); });
    }
  }
}

}  // namespace fabscope::cuda_double
