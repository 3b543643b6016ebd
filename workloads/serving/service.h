#pragma once

#include <set>

#include "workloads/core/rank.h"
#include "workloads/serving/router.h"

namespace fabscope::serving {

/// What one prefill rank sends one decode rank of a request's cache. Both are places in their
/// instances.
struct Share {
  int from, to;
  std::int64_t parts;  ///< Such as KV heads,
  std::int64_t of;     ///< of each cache that has so many.
};

/// All that every rank knows before the first request arrives.
struct Service {
  Service(std::string name, const Options& options, int ranks);

  /// A decode rank gets each of its heads once. Where several prefill ranks hold it, they take
  /// turns.
  [[nodiscard]] std::vector<Share> shares(int request) const;
  /// A piece is one layer of one chunk of the prompt. They are numbered as prefill makes them.
  [[nodiscard]] int pieces(int request) const;
  /// Its first token, and its end.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> chunk_of(int request, int piece) const;
  [[nodiscard]] Bytes piece_bytes(int request, const Share& share, int piece) const;
  [[nodiscard]] Bytes all_bytes(int request, const Share& share) const;
  /// What a decode rank with this many tokens sends each of the others in one MoE layer.
  [[nodiscard]] Bytes dispatch_bytes(std::int64_t tokens) const;
  /// Of an AllReduce of tensor parallelism.
  [[nodiscard]] Bytes activation_bytes(std::int64_t tokens) const;
  /// How many of those a pass through the model has.
  [[nodiscard]] std::int64_t allreduces(bool prefills) const;
  /// For the input of any collective, and again for its output.
  [[nodiscard]] Bytes room(bool prefills) const;

  /// The weights on the fullest GPU, and its share of the longest request's cache.
  [[nodiscard]] std::optional<Bytes> gpu_memory() const;
  /// A plan follows decoding only up to so many tokens.
  [[nodiscard]] bool is_short_enough_to_plan() const { return output_tokens <= 2'000'000; }

  std::string phase;
  Settings settings;
  Requests requests;
  std::vector<Route> routes;
  std::vector<std::vector<int>> by_prefill, by_decode;  ///< Each instance's requests.
  std::set<std::int64_t> part_counts;                   ///< Of the model's caches.
  std::int64_t longest_prompt = 0;
  std::int64_t output_tokens = 0;
  std::int64_t kv_bytes = 0;
  std::uint64_t pool_pages = 1;  ///< A power of two.
};

/// What a note's first value says. A request's number follows the first two.
enum class Says : std::uint8_t {
  cache_is_coming,  ///< From a prefill instance's first rank.
  cache_is_here,    ///< To the decode instance's first rank, which schedules it.
  step,             ///< From that rank: the time in ns, and each rank's tokens.
  stop,
};

}  // namespace fabscope::serving
