#include <fmt/format.h>

#include <fstream>

#include "analysis/trace/rank_trace.h"
#include "launch/lab/namespaces.h"
#include "launch/lab/telemetry.h"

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

void write_paths(const Lab& lab, const std::filesystem::path& run,
                 const std::filesystem::path& file) {
  std::string rows = "source,destination,source_port,destination_port,bytes,spine\n";
  for (const auto& [rank, path] : trace::find_rank_files(run)) {
    rows += paths_from(lab, rank, trace::read_rank_trace(path));
  }
  if (!(std::ofstream{file} << rows << std::flush)) {
    throw std::runtime_error{fmt::format("cannot write {}. Check the disk.", file.string())};
  }
}

}  // namespace fabscope::lab
