#include "workloads/serving/router.h"

#include <algorithm>
#include <list>
#include <queue>
#include <unordered_map>

namespace fabscope::serving {
namespace {

/// Drops the blocks that were used longest ago, and of one prompt the last first.
class PrefixCache {
 public:
  /// Its first blocks that are here.
  [[nodiscard]] std::int64_t hits(const Request& request) const {
    return std::ranges::find_if(request.blocks,
                                [&](auto block) { return !places_.contains(block); }) -
           request.blocks.begin();
  }

  void add(const Request& request, std::size_t capacity) {
    for (auto i = std::min(capacity, request.blocks.size()); i-- > 0;) {
      const auto [place, is_new] = places_.try_emplace(request.blocks[i]);
      if (!is_new) newest_first_.erase(place->second);
      place->second = newest_first_.insert(newest_first_.begin(), request.blocks[i]);
    }
    for (; places_.size() > capacity; newest_first_.pop_back()) places_.erase(newest_first_.back());
  }

 private:
  std::list<std::int64_t> newest_first_;
  std::unordered_map<std::int64_t, std::list<std::int64_t>::iterator> places_;
};

/// A prefill instance, or what holds a decode cache: an instance, or with DP attention one rank.
struct Worker {
  PrefixCache cache;
  Seconds free_at{0};       ///< In prefill.
  std::int64_t tokens = 0;  ///< In decode.
  std::int64_t last_request = -1;
};

class Router {
 public:
  Router(const Requests& requests, const Settings& settings)
      : requests_{requests},
        settings_{settings},
        prefills_(settings.prefill.instances),
        decodes_(std::size_t{1} * settings.decode.instances *
                 (settings.dp_attention ? settings.decode.tp : 1)) {}

  Route next(const Request& request) {
    for (; !decoding_.empty() && std::get<0>(decoding_.top()) <= request.arrival; decoding_.pop()) {
      decodes_[std::get<1>(decoding_.top())].tokens -= std::get<2>(decoding_.top());
    }
    // The first to finish its prefill, and then the least to hold and to fetch.
    const auto prefill_end = [&](const Worker& worker, std::int64_t cached) {
      return std::max(worker.free_at, request.arrival) +
             settings_.prefill.token_time * (request.input_tokens - cached);
    };
    const auto [prefill, computed] = choose(prefills_, request, prefill_end);
    const auto [decode, held] =
        choose(decodes_, request,
               [](const Worker& worker, std::int64_t cached) { return worker.tokens - cached; });
    const Seconds ready = prefills_[prefill].free_at =
        std::max(prefills_[prefill].free_at, request.arrival) +
        settings_.prefill_time(request.input_tokens, computed);
    decodes_[decode].tokens += request.input_tokens;
    decoding_.emplace(ready + settings_.step_time * request.output_tokens, decode,
                      request.input_tokens);
    ++number_;
    const int instances = settings_.decode.instances;
    return {prefill, decode % instances, decode / instances, computed, held};
  }

 private:
  /// The worker of least cost, and its cached tokens. Of equals it takes the one that waited
  /// longest.
  std::pair<int, std::int64_t> choose(std::vector<Worker>& workers, const Request& request,
                                      auto&& cost) {
    const auto cached = [&](const Worker& worker) {
      // The last token is always computed, since it gives the first output.
      return std::min(worker.cache.hits(request) * requests_.block_tokens,
                      request.input_tokens - 1);
    };
    const auto rating = [&](const Worker& worker) {
      const std::int64_t tokens = cached(worker);
      return std::tuple{cost(worker, tokens), -tokens, worker.last_request};
    };
    const auto chosen = settings_.is_round_robin ? workers.begin() + number_ % std::ssize(workers)
                                                 : std::ranges::min_element(workers, {}, rating);
    const std::int64_t tokens = cached(*chosen);
    chosen->cache.add(request, settings_.prefix_cache / requests_.block_tokens);
    chosen->last_request = number_;
    return {static_cast<int>(chosen - workers.begin()), tokens};
  }

  using Decoding = std::tuple<Seconds, int, std::int64_t>;  ///< Until when, where, and its tokens.

  const Requests& requests_;
  const Settings& settings_;
  std::vector<Worker> prefills_, decodes_;
  std::priority_queue<Decoding, std::vector<Decoding>, std::greater<>> decoding_;
  std::int64_t number_ = 0;
};

}  // namespace

std::vector<Route> route(const Requests& requests, const Settings& settings) {
  Router router{requests, settings};
  std::vector<Route> routes;
  routes.reserve(requests.list.size());
  for (const Request& request : requests.list) routes.push_back(router.next(request));
  return routes;
}

}  // namespace fabscope::serving
