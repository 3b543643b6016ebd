#include "analysis/analyzers/common/group_shapes.h"

namespace fabscope {

void GroupShapes::add_rank(const trace::RankTrace& trace) {
  const int host = hosts_.try_emplace(trace.text("host"), hosts_.size()).first->second;
  // A traced process may be several members.
  std::set<std::tuple<std::uint64_t, int, int>> seen;
  for (const trace::OperationRow& each : trace.operations) {
    if (each.ranks > 0 && seen.insert({each.communicator, each.ranks, each.member}).second)
      ++members_[{std::string{each.group}, each.ranks, each.communicator}][host];
  }
}

void GroupShapes::finish(Report& report) const {
  for (CollectiveRow& row : report.collectives) {
    // The ranks of a single host, if they use its ports, stand for as many hosts.
    if (hosts_.size() == 1 && row.fabric_bytes_mean > 0.0) {
      row.shape = GroupShape::even(row.ranks, row.ranks);
      continue;
    }
    const auto end =
        members_.upper_bound({row.group, row.ranks, row.communicator.value_or(UINT64_MAX)});
    for (auto group = members_.lower_bound({row.group, row.ranks, row.communicator.value_or(0)});
         group != end; ++group) {
      GroupShape shape{0, static_cast<int>(group->second.size()), row.ranks, 0};
      for (const auto& [host, count] : group->second) {
        shape.ranks += count;
        shape.rails = std::min(shape.rails, count);
        shape.max_local = std::max(shape.max_local, count);
      }
      if (shape.ranks == row.ranks && (!row.shape || shape.hosts > row.shape->hosts))
        row.shape = shape;
    }
  }
}

}  // namespace fabscope
