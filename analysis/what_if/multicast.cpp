#include "analysis/what_if/multicast.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "workloads/moe/routing.h"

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
  for (int rank = 0; const int first : matrix.group_of) {
    if (first >= 0) parents[rank] = first;
    ++rank;
  }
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
      // Each host gets all blocks but one of each ring's, or all of a broadcast but the root's own.
      std::set<int> hosts;
      for (const int rank : members) hosts.insert(scenario.topology.host_of(rank));
      bytes /= static_cast<double>(sources.size() * (members.size() - 1) * hosts.size()) /
               static_cast<double>(members.size());
    }
    receivers.assign(members);
    for (const int source : sources) {
      replication.add(source, receivers, blocks.packets * (bytes / blocks.bytes), bytes);
    }
  }
  return true;
}

double replicate_dispatch(Replication& replication, const Scenario& scenario,
                          const nlohmann::json& workload) {
  constexpr std::int64_t max_tokens = 1 << 20;
  const moe::Routing routing{moe::RoutingSettings::from_json(workload.at("routing"))};
  const moe::RoutingSettings& settings = routing.settings();
  const auto layers = workload.at("layers").get<std::int64_t>();
  const auto bytes = workload.at("token_bytes").get<double>();
  const double packets = std::ceil(bytes / static_cast<double>(scenario.packets.payload_bytes));

  // A batch is one rank's tokens in one routing. A prime step visits each at most once.
  constexpr std::int64_t step = 1'000'000'007;
  const std::int64_t batches = std::int64_t{scenario.topology.ranks} * settings.routings;
  const std::int64_t counted =
      std::min(batches, std::max<std::int64_t>(max_tokens / settings.tokens, 16));
  const double share = static_cast<double>(counted) / static_cast<double>(batches);
  Receivers receivers{scenario.topology};
  std::vector<int> ranks;
  for (std::int64_t i = 0; i < counted; ++i) {
    const auto source = static_cast<int>(i * step % batches / settings.routings);
    const auto number = static_cast<int>(i * step % settings.routings);
    const std::int64_t uses = (layers - number + settings.routings - 1) / settings.routings;
    const double weight = static_cast<double>(uses) / share;
    const int own = source % settings.ranks;
    const moe::Choices choices = routing.choices(number, own);
    for (auto token = choices.ranks.begin(); token != choices.ranks.end(); token += choices.width) {
      ranks.assign(token, token + choices.width);
      std::erase(ranks, no_choice);
      for (int& rank : ranks) rank += source - own;
      receivers.assign(ranks);
      replication.add(source, receivers, weight * packets, weight * bytes);
    }
  }
  return share;
}

}  // namespace fabscope::what_if
