#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fstream>

#include "analysis/analyze.h"
#include "analysis/trace/rank_trace.h"
#include "launch/lab/namespaces.h"
#include "launch/lab/telemetry.h"
#include "workloads/planning/topology_file.h"

namespace fabscope::lab {
namespace {

/// The rows of one sender.
std::string paths_from(const Lab& lab, int rank, const trace::RankTrace& trace) {
  const LeafSpine& shape = *lab.shape();
  const int leaf = shape.leaf_of(rank);
  std::vector<std::pair<int, trace::QueuePairRow>> flows;
  std::string questions;
  for (const trace::QueuePairRow& socket : trace.queue_pairs) {
    const trace::ConnectionRow& connection = trace.connections.at(socket.connection);
    if (connection.direction != trace::sending || connection.peer == trace::unknown) continue;
    flows.emplace_back(connection.peer, socket);
    if (shape.leaf_of(connection.peer) == leaf) continue;
    questions += fmt::format("route get {} from {} iif br0 ipproto tcp sport {} dport {}\n",
                             lab.address(connection.peer), lab.address(rank), socket.number,
                             socket.peer_number);
  }
  const std::string answers = configure(lab.switches()[leaf].space, "ip", questions);
  constexpr std::string_view before_spine = " dev up";
  std::size_t position = 0;
  std::string rows;
  for (const auto& [peer, socket] : flows) {
    std::string spine;
    if (shape.leaf_of(peer) != leaf) {
      position = answers.find(before_spine, position);
      if (position == std::string::npos) throw std::runtime_error{"`ip route get` gave no uplink"};
      position += before_spine.size();
      spine = answers.substr(position, answers.find(' ', position) - position);
    }
    rows += fmt::format("{},{},{},{},{},{}\n", rank, peer, socket.number, socket.peer_number,
                        socket.bytes, spine);
  }
  return rows;
}

}  // namespace

void describe_fabric(const Lab& lab, const std::filesystem::path& run) {
  const std::filesystem::path file = run / "paths.csv";
  std::string rows = "source,destination,source_port,destination_port,bytes,spine\n";
  for (const auto& [rank, path] : trace::find_rank_files(run)) {
    rows += paths_from(lab, rank, trace::read_rank_trace(path));
  }
  if (!(std::ofstream{file} << rows << std::flush)) {
    throw std::runtime_error{fmt::format("cannot write {}. Check the disk.", file.string())};
  }
  const LeafSpine& shape = *lab.shape();
  std::vector<int> leaves(static_cast<std::size_t>(shape.leaves) * shape.per_leaf);
  for (int rank = 0; rank < std::ssize(leaves); ++rank) leaves[rank] = shape.leaf_of(rank);
  write_topology(run / FabricFacts::topology_file,
                 {fmt::format("leaves={}", shape.leaves), fmt::format("spines={}", shape.spines),
                  fmt::format("ranks-per-leaf={}", shape.per_leaf),
                  fmt::format("oversubscription={}", shape.oversubscription),
                  fmt::format("leaf-of-rank={}", fmt::join(leaves, ",")), "paths=paths.csv"});
}

}  // namespace fabscope::lab
