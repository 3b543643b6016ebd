#include "workloads/fabric/pairs.h"

#include <fmt/format.h>

#include <numeric>

#include "workloads/random.h"

namespace fabscope::fabric {
namespace {

std::optional<std::int64_t> read_count(const Options& options, const char* key, int most,
                                       int ranks) {
  const auto count = options.integer(key, 1, INT32_MAX);
  if (count > most) options.reject(key, fmt::format("{} ranks allow at most {}.", ranks, most));
  return count;
}

}  // namespace

Pairs halves_of(std::span<const int> ranks) {
  const std::size_t half = ranks.size() / 2;
  Pairs pairs;
  pairs.reserve(half);
  for (std::size_t i = 0; i < half; ++i)
    pairs.emplace_back(ranks[i], ranks[ranks.size() - half + i]);
  return pairs;
}

std::vector<int> first_ranks(int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

Pairs both_ways(Pairs pairs) {
  const std::size_t count = pairs.size();
  pairs.reserve(2 * count);
  for (std::size_t i = 0; i < count; ++i) pairs.emplace_back(pairs[i].second, pairs[i].first);
  return pairs;
}

Pairs read_pairs(const Options& options, int ranks, int usual) {
  Pairs pairs = halves_of(first_ranks(ranks));
  pairs.resize(read_count(options, "pairs", ranks / 2, ranks).value_or(usual));
  return pairs;
}

Pairs read_directed_pairs(const Options& options, int ranks) {
  const Pairs pairs = read_pairs(options, ranks, ranks / 2);
  return options.flag("bidirectional") ? both_ways(pairs) : pairs;
}

Pairs read_incast(const Options& options, int ranks) {
  const auto receiver = static_cast<int>(options.integer("root", 0, ranks - 1).value_or(0));
  Pairs pairs(read_count(options, "senders", ranks - 1, ranks).value_or(ranks - 1));
  for (int i = 0; i < std::ssize(pairs); ++i)
    pairs[i] = {(receiver + ranks - 1 - i) % ranks, receiver};
  return pairs;
}

Pairs permutation(int ranks, std::int64_t seed) {
  std::vector<int> targets = first_ranks(ranks);
  Random random{seed};
  for (int i = ranks - 1; i > 0; --i) std::swap(targets[i], targets[random.below(i)]);
  Pairs pairs(ranks);
  for (int from = 0; from < ranks; ++from) pairs[from] = {from, targets[from]};
  return pairs;
}

int tournament_rounds(int ranks) { return 2 * (ranks - 1 + ranks % 2); }

Pairs tournament_round(int ranks, int round) {
  const int circle = tournament_rounds(ranks) / 2;
  const int turn = round % circle;
  Pairs pairs;
  if (ranks % 2 == 0) pairs.emplace_back(turn, circle);
  for (int step = 1; 2 * step < circle; ++step) {
    pairs.emplace_back((turn + step) % circle, (turn + circle - step) % circle);
  }
  for (auto& [from, to] : pairs) {
    if (round >= circle) std::swap(from, to);
  }
  return pairs;
}

}  // namespace fabscope::fabric
