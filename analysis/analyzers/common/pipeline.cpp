#include "analysis/analyzers/common/pipeline.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

namespace fabscope {

bool is_pipeline_message(const trace::OperationRow& operation) {
  return operation.ranks == 2 &&
         (operation.group == "pp-forward" || operation.group == "pp-backward");
}

void Pipeline::add_rank(std::span<const trace::OperationRow> operations, std::int64_t first,
                        std::span<const Seconds> ideal) {
  std::vector<bool> is_awaited(operations.size());
  for (const trace::OperationRow& operation : operations) {
    if (operation.after >= first) is_awaited[operation.after - first] = true;
  }
  std::vector<Node>& nodes = ranks_.emplace_back();
  std::vector<std::int32_t> node_of;
  std::map<trace::Text, std::uint16_t> streams;
  for (std::size_t i = 0; i < operations.size(); ++i) {
    const trace::OperationRow& operation = operations[i];
    const Node node{ideal[i],
                    from_ns(operation.compute_ns),
                    operation.communicator,
                    operation.after >= first ? node_of[operation.after - first] : -1,
                    streams.try_emplace(operation.stream, streams.size()).first->second,
                    !is_pipeline_message(operation) ? Node::plain
                    : operation.sent_bytes > 0      ? Node::sends
                                                    : Node::receives};
    compute_ += node.compute;
    if (i > 0 && !is_awaited[i - 1] && node.after < 0 && node.stream == nodes.back().stream &&
        node.role == Node::plain && nodes.back().role == Node::plain) {
      nodes.back().ideal += node.ideal;
      nodes.back().compute += node.compute;
    } else {
      nodes.push_back(node);
    }
    node_of.push_back(static_cast<std::int32_t>(nodes.size() - 1));
  }
}

/// A receive is posted early, so it holds up only what waits for it.
std::optional<Seconds> Pipeline::play(Seconds Node::*time) const {
  struct Progress {
    std::vector<Seconds> ends;
    std::map<std::uint16_t, Seconds> streams;
  };
  struct Link {
    std::deque<Seconds> arrivals;
    std::optional<std::size_t> waiting;
  };
  std::vector<Progress> progress(ranks_.size());
  std::map<std::uint64_t, Link> links;
  std::vector<std::size_t> runnable(ranks_.size());
  std::iota(runnable.begin(), runnable.end(), 0);
  Seconds last{0};
  std::size_t finished = 0;
  while (!runnable.empty()) {
    const std::size_t rank = runnable.back();
    runnable.pop_back();
    auto& [ends, streams] = progress[rank];
    while (ends.size() < ranks_[rank].size()) {
      const Node& node = ranks_[rank][ends.size()];
      Seconds end = std::max(streams[node.stream], node.after < 0 ? Seconds{0} : ends[node.after]);
      if (node.after >= 0 && ranks_[rank][node.after].role == Node::receives) {
        Link& link = links[ranks_[rank][node.after].link];
        if (link.arrivals.empty()) {
          link.waiting = rank;
          break;
        }
        end = std::max(end, link.arrivals.front());
        link.arrivals.pop_front();
      }
      if (node.role != Node::receives) end += node.*time;
      if (node.role == Node::sends) {
        Link& link = links[node.link];
        link.arrivals.push_back(end);
        if (link.waiting) runnable.push_back(*std::exchange(link.waiting, std::nullopt));
      }
      ends.push_back(streams[node.stream] = end);
      last = std::max(last, end);
    }
    finished += ends.size() == ranks_[rank].size();
  }
  return finished == ranks_.size() ? std::optional{last} : std::nullopt;
}

std::optional<Pipeline::Step> Pipeline::step() const {
  const auto at_line_rate = play(&Node::ideal);
  if (ranks_.empty() || !at_line_rate) return std::nullopt;
  const Seconds free = play(&Node::compute).value();
  return Step{*at_line_rate, free > Seconds{0} ? 1 - compute_ / ranks_.size() / free : 0};
}

}  // namespace fabscope
