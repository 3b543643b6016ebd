#include "workloads/moe/load.h"

#include <algorithm>
#include <span>

namespace fabscope::moe {

Load::Load(const Routing& routing, int number, TokenShape shape)
    : sent(shape.ranks),
      received(shape.ranks),
      work(shape.ranks),
      ranks_(shape.ranks),
      copies_(ranks_ * ranks_),
      forwarded_(shape.node_size > 1 && shape.node_size < shape.ranks ? ranks_ * ranks_ : 0) {
  std::vector<std::int64_t> experts(routing.settings().experts);
  for (shape.own = 0; shape.own < shape.ranks; ++shape.own) {
    const Choices own = routing.choices(number, shape.own);
    width = std::max(width, own.width);
    for (std::size_t token = 0; token < own.ranks.size(); token += own.width) {
      for (std::uint32_t place = 0; place < own.width; ++place) {
        if (own.experts[token + place] == no_choice) continue;
        ++choices;
        ++experts[own.experts[token + place]];
        ++work[own.ranks[token + place]];
        const std::span earlier{&own.ranks[token], place};
        const std::int32_t holder = own.ranks[token + place];
        if (forwards() && shape.receiver(holder) != holder &&
            std::ranges::count(earlier, holder) == 0)
          ++forwarded_[shape.receiver(holder) * ranks_ + holder];
        const std::int32_t to = shape.copy_to(&own.ranks[token], place);
        if (to == no_choice) continue;
        ++copies_[shape.own * ranks_ + to];
        ++sent[shape.own];
        ++received[to];
        to_others += to != shape.own;
      }
    }
  }
  busiest_expert = std::ranges::max(experts);
}

}  // namespace fabscope::moe
