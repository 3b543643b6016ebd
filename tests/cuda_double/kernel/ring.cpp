// Collectives on a ring. Each transfer has the size that a GPU would give it.
#include <utility>
#include <vector>

#include "emulator/host/kernels.h"
#include "tests/cuda_double/elements.h"
#include "tests/cuda_double/kernel/pipe.h"

namespace fabscope::cuda_double {
namespace {

Framing framing_of(Function function) {
  const bool is_sliced =
      function.protocol == layout::simple && function.kind != Collective::broadcast;
  return {function.protocol, is_sliced ? 2U : 1U, element_bytes(function.datatype)};
}

/// One channel's share of a collective.
class RingWork {
 public:
  RingWork(const Block& block, const Share& share)
      : channel_{block.channel()},
        ranks_{block.communicator.ranks},
        share_{share},
        function_{share.function},
        out_{block, channel_.peers[channel_.next]->to[0], framing_of(function_)},
        in_{block, channel_.peers[channel_.previous]->from[0], framing_of(function_)} {}

  void run() {
    const std::size_t lap = share_.chunk * (function_.kind == Collective::allreduce ? ranks_ : 1);
    for (std::size_t done = 0; done < share_.bytes; done += lap) {
      start_ = share_.offset + done;
      length_ = std::min(lap, share_.bytes - done);
      if (function_.kind == Collective::broadcast) {
        pass_on();
        continue;
      }
      if (function_.kind == Collective::allgather) {
        std::ranges::copy(input(0), output(0).begin());
      } else {
        reduce();
      }
      if (function_.kind != Collective::reducescatter) gather();
    }
  }

 private:
  /// In this lap, the part that belongs to the rank `behind` us on the ring.
  template <typename Byte>
  std::span<Byte> part(Byte* buffer, int behind, bool has_all_ranks) const {
    const int ahead = (ranks_ - behind % ranks_) % ranks_;
    const std::size_t owner = channel_.ring[ahead];
    const std::span lap{buffer + start_ + (has_all_ranks ? owner * share_.whole : 0), length_};
    if (function_.kind != Collective::allreduce) return lap;
    // An AllReduce deals its parts out along the ring, from rank 0.
    const auto rank_0 = std::find(channel_.ring, channel_.ring + ranks_, 0) - channel_.ring;
    return piece(lap, (ahead + ranks_ - rank_0) % ranks_,
                 round_up(length_, 16 * static_cast<std::size_t>(ranks_)) / ranks_);
  }
  [[nodiscard]] ConstData input(int behind) const {
    return part(share_.buffers.input, behind, function_.kind == Collective::reducescatter);
  }
  [[nodiscard]] Data output(int behind) const {
    return part(share_.buffers.output, behind, function_.kind == Collective::allgather);
  }

  void reduce() {
    std::vector<std::byte> sum(input(1).begin(), input(1).end());
    for (int behind = 2; behind <= ranks_; ++behind) {
      out_.send(sum);
      sum.resize(input(behind).size());
      in_.receive(sum);
      host::reduce(sum, input(behind).data(), function_.datatype, Reduction::sum);
    }
    share_.deliver_sum(sum, output(0));
  }

  void gather() {
    for (int behind = 0; behind < ranks_ - 1; ++behind) {
      out_.send(output(behind));
      in_.receive(output(behind + 1));
    }
  }

  void pass_on() {
    if (channel_.ring[0] == share_.root) {
      std::ranges::copy(input(0), output(0).begin());
    } else {
      in_.receive(output(0));
    }
    if (channel_.next != share_.root) out_.send(output(0));
  }

  const layout::Channel& channel_;
  int ranks_;
  const Share& share_;
  Function function_;
  Sender out_;
  Receiver in_;
  std::size_t start_ = 0, length_ = 0;  ///< Of this lap.
};

}  // namespace

void run_on_ring(const Block& block, const Share& share) { RingWork{block, share}.run(); }

void run_merged(const Block& block, layout::Protocol protocol,
                std::span<const layout::MergedBroadcast> batch) {
  const layout::Channel& channel = block.channel();
  Sender out{block, channel.peers[channel.next]->to[0], {protocol}};
  Receiver in{block, channel.peers[channel.previous]->from[0], {protocol}};
  bool has_more = true;
  for (std::size_t turn = 0; std::exchange(has_more, false); ++turn) {
    for (const layout::MergedBroadcast& work : batch) {
      const Data chunk = piece(Data{work.output, work.bytes}, turn, work.chunk_bytes);
      if (chunk.empty()) continue;
      has_more = true;
      if (work.hops == 0) {
        std::memmove(chunk.data(), work.input + turn * work.chunk_bytes, chunk.size());
      } else {
        in.receive(chunk);
      }
      if (work.hops < block.communicator.ranks - 1) out.send(chunk);
    }
  }
}

}  // namespace fabscope::cuda_double
