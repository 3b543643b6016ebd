#pragma once

#include "workloads/moe/routing.h"

namespace fabscope::moe {

/// What one routing puts on a group's ranks and experts.
class Load {
 public:
  Load(const Routing& routing, int number, TokenShape shape);

  [[nodiscard]] std::uint32_t copies(int from, int to) const { return copies_[from * ranks_ + to]; }
  /// Whether copies have a second hop: with `Dedup::node`, in several nodes of several ranks.
  [[nodiscard]] bool forwards() const { return !forwarded_.empty(); }
  /// Those that a rank takes from other nodes and passes on in its own.
  [[nodiscard]] std::uint32_t forwarded(int from, int to) const {
    return forwards() ? forwarded_[from * ranks_ + to] : 0;
  }

  std::vector<std::int64_t> sent, received;  ///< Copies, by rank, with those to itself.
  std::vector<std::int64_t> work;            ///< Tokens through each rank's experts.
  std::int64_t to_others = 0;                ///< Copies, from all ranks.
  std::int64_t busiest_expert = 0;
  std::int64_t choices = 0;  ///< That were not dropped.
  std::uint32_t width = 0;   ///< The most on any rank.

 private:
  std::size_t ranks_;
  std::vector<std::uint32_t> copies_, forwarded_;
};

}  // namespace fabscope::moe
