#include "analysis/analyzers/common/traffic_sums.h"

#include "analysis/analyzers/common/operation_bytes.h"

namespace fabscope {

void TrafficSums::add_rank(int rank, const trace::RankTrace& trace, const Survey& survey) {
  using trace::Text;
  std::map<std::tuple<Text, Text, Text>, std::size_t> own_places;
  std::vector<std::pair<decltype(own_places)::key_type, std::map<int, std::uint64_t>>> own;
  for (const PortBytes& part : port_bytes(rank, trace, survey)) {
    const trace::OperationRow& operation = trace.operations[part.operation];
    if (!part.sent || part.peer < 0 ||
        (operation.is_emulated() && !survey.counts(trace, operation))) {
      continue;
    }
    const Text phase = operation.phase == trace::unknown ? "" : trace.phases[operation.phase].name;
    const Text kind = operation.is_message() ? "sendrecv" : operation.kind;
    const auto [place, is_new] = own_places.try_emplace({phase, kind, operation.group}, own.size());
    if (is_new) own.push_back({place->first, {}});
    own[place->second].second[part.peer] += part.bytes;
  }
  for (const auto& [names, peers] : own) {
    TrafficMatrix& sums = matrix(std::get<0>(names), std::get<1>(names), std::get<2>(names));
    const bool has_room = make_room(sums, peers.size());
    sums.sent.resize(rank + 1);
    sums.received.resize(std::max<std::size_t>(sums.received.size(), peers.rbegin()->first + 1));
    for (const auto& [peer, bytes] : peers) {
      sums.sent[rank] += bytes;
      sums.received[peer] += bytes;
      if (has_room && bytes > 0) sums.flows.push_back({rank, peer, bytes});
    }
  }
}

TrafficMatrix& TrafficSums::matrix(std::string_view phase, std::string_view collective,
                                   std::string_view group) {
  auto place = places_.find(std::tuple{phase, collective, group});
  if (place == places_.end()) {
    place = places_.emplace(std::tuple{phase, collective, group}, matrices_.size()).first;
    matrices_.push_back({std::string{phase}, std::string{collective}, std::string{group}});
  }
  return matrices_[place->second];
}

bool TrafficSums::make_room(TrafficMatrix& matrix, std::size_t count) {
  if (matrix.has_flows && flows_ + count <= TrafficMatrix::max_flows) {
    flows_ += count;
    return true;
  }
  flows_ -= matrix.flows.size();
  std::vector<Flow>{}.swap(matrix.flows);
  return matrix.has_flows = false;
}

std::vector<TrafficMatrix> TrafficSums::finish(int ranks) {
  for (TrafficMatrix& each : matrices_) {
    each.sent.resize(ranks);
    each.received.resize(ranks);
    std::erase_if(each.flows, [&](const Flow& flow) { return flow.to >= ranks; });
  }
  return std::move(matrices_);
}

}  // namespace fabscope
