#include "analysis/what_if/multicast.h"

#include <algorithm>
#include <numeric>

namespace fabscope::what_if {
namespace {

using Rows = std::vector<const CollectiveRow*>;

/// The sets of ranks that flows join, which are the groups of the matrix's name.
std::vector<std::vector<int>> groups_of(const TrafficMatrix& matrix) {
  std::vector<int> parents(matrix.sent.size());
  std::iota(parents.begin(), parents.end(), 0);
  if (matrix.group == "world") return {parents};
  const auto root_of = [&](int rank) {
    while (parents[rank] != rank) rank = parents[rank] = parents[parents[rank]];
    return rank;
  };
  for (const Flow& flow : matrix.flows) {
    const int root = root_of(flow.to);
    parents[root_of(flow.from)] = root;
  }
  std::vector<std::vector<int>> groups(parents.size());
  for (int rank = 0; rank < std::ssize(parents); ++rank) groups[root_of(rank)].push_back(rank);
  std::erase_if(groups, [](const std::vector<int>& members) { return members.size() < 2; });
  return groups;
}

/// What one source sends.
struct Blocks {
  double packets = 0;
  double bytes = 0;
};

Blocks blocks_of(const Rows& rows, const Packets& packets) {
  Blocks sum;
  for (const CollectiveRow* row : rows) {
    const std::int64_t block =
        count_of(row->size) / (row->collective == "allgather" ? row->ranks : 1);
    const std::int64_t in_packets = (block + packets.payload_bytes - 1) / packets.payload_bytes;
    sum.packets += static_cast<double>(row->iterations) * static_cast<double>(in_packets);
    sum.bytes += static_cast<double>(row->iterations) * static_cast<double>(block);
  }
  return sum;
}

}  // namespace

Rows rows_of(const Report& report, const TrafficMatrix& matrix) {
  Rows rows;
  for (const CollectiveRow& row : report.collectives) {
    if (row.phase == matrix.phase && row.collective == matrix.collective &&
        row.group == matrix.group) {
      rows.push_back(&row);
    }
  }
  return rows;
}

bool replicate_collective(Replication& replication, const Scenario& scenario, const Report& report,
                          const TrafficMatrix& matrix) {
  const Rows rows = rows_of(report, matrix);
  const Blocks blocks = blocks_of(rows, scenario.packets);
  const auto groups = groups_of(matrix);
  if (groups.empty() || blocks.bytes == 0) return false;
  Receivers receivers{scenario.topology};
  for (const std::vector<int>& members : groups) {
    if (std::ranges::count(rows, std::ssize(members), &CollectiveRow::ranks) == 0) return false;
    std::vector<int> sources = members;
    if (matrix.collective == "broadcast") {
      const auto root = rows.front()->root;
      const auto is_elsewhere = [&](const CollectiveRow* row) { return row->root != root; };
      if (!root || *root >= std::ssize(members) || std::ranges::any_of(rows, is_elsewhere))
        return false;
      sources = {members[*root]};
    }
    // Groups of one name may differ in what they move, as the stages of a pipeline do.
    double bytes = blocks.bytes;
    if (groups.size() > 1) {
      bytes = 0;
      for (const int rank : members) bytes += static_cast<double>(matrix.received[rank]);
      bytes /= static_cast<double>(sources.size() * (members.size() - 1));
    }
    receivers.assign(members);
    for (const int source : sources) {
      replication.add(source, receivers, blocks.packets * (bytes / blocks.bytes), bytes);
    }
  }
  return true;
}

}  // namespace fabscope::what_if
