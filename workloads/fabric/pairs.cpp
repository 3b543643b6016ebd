#include "workloads/fabric/pairs.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "workloads/core/random.h"

namespace fabscope::fabric {
namespace {

using Rails = std::vector<std::vector<int>>;

/// Keeps as many pairs as the option asks for.
Pairs take_count(Pairs pairs, const Options& options, const Option<int>& key,
                 const Cluster& cluster, const char* fix = "") {
  if (!options.has(key) && key.fallback.empty()) return pairs;
  const int count = options[key.within(1, INT32_MAX)];
  if (count > std::ssize(pairs)) {
    const bool has_rails = cluster.ranks_by_rail().size() > 1;
    options.reject(key,
                   fmt::format("{} ranks{} allow at most {}.{}", cluster.ranks(),
                               has_rails ? fmt::format(" on {} hosts", cluster.host_count()) : "",
                               pairs.size(), has_rails && !cluster.joins_rails ? fix : ""));
  }
  pairs.resize(count);
  return pairs;
}

/// `pairs_among(hosts)` pairs the places on one rail. The result is in the senders' order.
template <typename Among>
Pairs on_each_rail(const Cluster& cluster, const Rails& rails, int rails_apart, Among pairs_among) {
  Pairs pairs;
  for (const std::vector<int>& ranks : rails) {
    if (ranks.size() > 1) {
      for (const auto& [from, to] : pairs_among(static_cast<int>(ranks.size()))) {
        pairs.emplace_back(ranks[from], cluster.rails_further(ranks[to], rails_apart));
      }
    }
  }
  if (rails.size() > 1) std::ranges::sort(pairs);
  return pairs;
}

Pairs halves_among(int count) {
  Pairs pairs(count / 2);
  for (int i = 0; i < count / 2; ++i) pairs[i] = {i, count - count / 2 + i};
  return pairs;
}

}  // namespace

int rounds_among(int count) { return 2 * (count - 1 + count % 2); }

Pairs round_among(int count, int round) {
  const int circle = rounds_among(count) / 2;
  if (round >= 2 * circle) return {};  // Other rails have more hosts.
  const int turn = round % circle;
  Pairs pairs;
  if (count % 2 == 0) pairs.emplace_back(turn, circle);
  for (int step = 1; 2 * step < circle; ++step) {
    pairs.emplace_back((turn + step) % circle, (turn + circle - step) % circle);
  }
  for (auto& [from, to] : pairs) {
    if (round >= circle) std::swap(from, to);
  }
  return pairs;
}

std::vector<int> first_ranks(int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

Pairs halves_of(const Cluster& cluster, std::span<const int> members) {
  Rails rails = cluster.ranks_by_rail();
  for (std::vector<int>& ranks : rails) {
    std::erase_if(ranks, [&](int rank) { return !std::ranges::binary_search(members, rank); });
  }
  return on_each_rail(cluster, rails, 0, halves_among);
}

Pairs halves_of(const Cluster& cluster) {
  return on_each_rail(cluster, cluster.ranks_by_rail(), cluster.joins_rails, halves_among);
}

Pairs both_ways(Pairs pairs) {
  const std::size_t count = pairs.size();
  pairs.reserve(2 * count);
  for (std::size_t i = 0; i < count; ++i) pairs.emplace_back(pairs[i].second, pairs[i].first);
  return pairs;
}

Pairs read_pairs(const Options& options, const Cluster& cluster, const Option<int>& count) {
  return take_count(halves_of(cluster), options, count, cluster);
}

Pairs read_directed_pairs(const Options& options, const Cluster& cluster) {
  const Pairs pairs = read_pairs(options, cluster);
  return options[option::bidirectional] ? both_ways(pairs) : pairs;
}

Pairs read_incast(const Options& options, const Cluster& cluster) {
  const int ranks = cluster.ranks();
  const auto receiver = options[option::receiver.within(0, ranks - 1)];
  const auto shares_rail = [&](const std::pair<int, int>& pair) {
    return cluster.host_count() == 1 ||
           cluster.local_index(pair.first) == cluster.local_index(receiver);
  };
  Pairs pairs;
  for (int distance = 1; distance < ranks; ++distance) {
    const std::pair pair{(receiver + ranks - distance) % ranks, receiver};
    if (cluster.is_within_host(pair.first, receiver)) continue;
    if (cluster.joins_rails || shares_rail(pair)) pairs.push_back(pair);
  }
  if (pairs.empty())
    options.reject(option::root, "no other host has a rank on its rail. Name another.");
  std::ranges::stable_partition(pairs, shares_rail);
  return take_count(std::move(pairs), options, option::senders, cluster,
                    " Only the receiver's rail reaches it; if spines join the rails, give "
                    "--cross-rails.");
}

Pairs permutation(const Cluster& cluster, std::int64_t seed) {
  Random random{seed};
  // Sattolo's shuffle leaves no host to itself.
  return on_each_rail(cluster, cluster.ranks_by_rail(), cluster.joins_rails, [&](int count) {
    std::vector<int> targets = first_ranks(count);
    for (int i = count - 1; i > 0; --i) std::swap(targets[i], targets[random.below(i)]);
    Pairs pairs(count);
    for (int from = 0; from < count; ++from) pairs[from] = {from, targets[from]};
    return pairs;
  });
}

int tournament_rounds(const Cluster& cluster) {
  const Rails rails = cluster.ranks_by_rail();
  return rounds_among(static_cast<int>(rails.front().size())) *
         (cluster.joins_rails ? static_cast<int>(rails.size()) : 1);
}

Pairs tournament_round(const Cluster& cluster, int round) {
  const Rails rails = cluster.ranks_by_rail();
  const auto at = std::div(round, rounds_among(static_cast<int>(rails.front().size())));
  return on_each_rail(cluster, rails, at.quot,
                      [&](int count) { return round_among(count, at.rem); });
}

}  // namespace fabscope::fabric
