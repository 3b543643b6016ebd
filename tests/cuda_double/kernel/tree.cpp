// AllReduce on a tree. Each chunk is summed on its way up, while finished ones come down.
#include <optional>
#include <thread>
#include <vector>

#include "emulator/host/kernels.h"
#include "tests/cuda_double/kernel/pipe.h"

namespace fabscope::cuda_double {
namespace {

/// One channel's share of an AllReduce.
class TreeWork {
 public:
  TreeWork(const Block& block, const Share& share)
      : share_{share}, chunks_{round_up(share.bytes, share.chunk) / share.chunk} {
    const auto& tree = layout::field<layout::Tree>(&block.channel(), block.release.tree_at);
    const auto link = [&](int rank) {
      layout::Peer& peer = *block.channel().peers[rank];
      const Framing framing{share.function.protocol};
      return Link{{block, peer.to[0], framing}, {block, peer.from[0], framing}};
    };
    if (tree.parent >= 0) parent_.emplace(link(tree.parent));
    for (const int child : tree.children) {
      if (child >= 0) children_.push_back(link(child));
    }
  }

  void run() {
    std::jthread downward;
    if (parent_) downward = std::jthread{[this] { come_down(); }};
    for (std::size_t i = 0; i < chunks_; ++i) {
      const std::vector<std::byte> sum = sum_from_below(i);
      if (parent_) {
        parent_->out.send(sum);
      } else {
        share_.deliver_sum(sum, chunk(share_.buffers.output, i));
        pass_down(i);
      }
    }
  }

 private:
  struct Link {
    Sender out;
    Receiver in;
  };

  template <typename Byte>
  std::span<Byte> chunk(Byte* buffer, std::size_t index) const {
    return piece(std::span{buffer + share_.offset, share_.bytes}, index, share_.chunk);
  }

  std::vector<std::byte> sum_from_below(std::size_t index) {
    const ConstData own = chunk(share_.buffers.input, index);
    std::vector<std::byte> sum(own.begin(), own.end()), theirs(own.size());
    for (Link& child : children_) {
      child.in.receive(theirs);
      host::reduce(sum, theirs.data(), share_.function.datatype, Reduction::sum);
    }
    return sum;
  }

  void pass_down(std::size_t index) {
    for (Link& child : children_) child.out.send(chunk(share_.buffers.output, index));
  }

  void come_down() {
    for (std::size_t i = 0; i < chunks_; ++i) {
      parent_->in.receive(chunk(share_.buffers.output, i));
      pass_down(i);
    }
  }

  const Share& share_;
  std::size_t chunks_;
  std::optional<Link> parent_;
  std::vector<Link> children_;
};

}  // namespace

void run_on_tree(const Block& block, const Share& share) { TreeWork{block, share}.run(); }

}  // namespace fabscope::cuda_double
