// Collectives on a ring. Each transfer has the size that a GPU would give it.
#include <cstdlib>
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
  RingWork(const Block& block, Function function, ConstData item)
      : channel_{block.channel()},
        ranks_{block.communicator.ranks},
        work_{read_at<layout::Collective>(item)},
        buffers_{read_at<layout::Buffers>(item, block.release.buffers_at)},
        function_{function},
        out_{block, channel_.peers[channel_.next]->to[0], framing_of(function)},
        in_{block, channel_.peers[channel_.previous]->from[0], framing_of(function)} {
    constexpr std::array<std::size_t, 3> grain_bytes{16, 1920, 512};
    const auto shares = read_at<layout::Shares>(item, block.release.shares_at);
    const std::size_t element = element_bytes(function.datatype);
    for (int other = work_.first_channel; other <= work_.last_channel; ++other) {
      const int which = other == work_.first_channel ? 0 : other == work_.last_channel ? 2 : 1;
      if (other == block.index) {
        offset_ = whole_;
        bytes_ = shares.counts[which] * element;
        chunk_ = (shares.chunk_grains >> 21 * which & 0x1fffff) * grain_bytes[function.protocol];
      }
      whole_ += shares.counts[which] * element;
    }
  }

  void run() {
    const std::size_t lap = chunk_ * (function_.kind == Collective::allreduce ? ranks_ : 1);
    for (std::size_t done = 0; done < bytes_; done += lap) {
      start_ = offset_ + done;
      length_ = std::min(lap, bytes_ - done);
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
    const std::span lap{buffer + start_ + (has_all_ranks ? owner * whole_ : 0), length_};
    if (function_.kind != Collective::allreduce) return lap;
    // An AllReduce deals its parts out along the ring, from rank 0.
    const auto rank_0 = std::find(channel_.ring, channel_.ring + ranks_, 0) - channel_.ring;
    return piece(lap, (ahead + ranks_ - rank_0) % ranks_,
                 round_up(length_, 16 * static_cast<std::size_t>(ranks_)) / ranks_);
  }
  [[nodiscard]] ConstData input(int behind) const {
    return part(buffers_.input, behind, function_.kind == Collective::reducescatter);
  }
  [[nodiscard]] Data output(int behind) const {
    return part(buffers_.output, behind, function_.kind == Collective::allgather);
  }

  void reduce() {
    std::vector<std::byte> sum(input(1).begin(), input(1).end());
    for (int behind = 2; behind <= ranks_; ++behind) {
      out_.send(sum);
      sum.resize(input(behind).size());
      in_.receive(sum);
      host::reduce(sum, input(behind).data(), function_.datatype, Reduction::sum);
    }
    if (std::getenv("CUDA_DOUBLE_CORRUPTS") && !sum.empty()) sum.front() ^= std::byte{1};
    std::ranges::copy(sum, output(0).begin());
  }

  void gather() {
    for (int behind = 0; behind < ranks_ - 1; ++behind) {
      out_.send(output(behind));
      in_.receive(output(behind + 1));
    }
  }

  void pass_on() {
    const auto root = static_cast<int>(work_.root);
    if (channel_.ring[0] == root) {
      std::ranges::copy(input(0), output(0).begin());
    } else {
      in_.receive(output(0));
    }
    if (channel_.next != root) out_.send(output(0));
  }

  const layout::Channel& channel_;
  int ranks_;
  layout::Collective work_;
  layout::Buffers buffers_;
  Function function_;
  Sender out_;
  Receiver in_;
  std::size_t whole_ = 0, offset_ = 0, bytes_ = 0, chunk_ = 0, start_ = 0, length_ = 0;
};

}  // namespace

void run_collective(const Block& block, Function function, ConstData item) {
  RingWork{block, function, item}.run();
}

}  // namespace fabscope::cuda_double
