#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "workloads/core/measurement.h"
#include "workloads/core/workload.h"
#include "workloads/model/model_options.h"

namespace fabscope::option {

constexpr Option<int> prefill_ranks{
    "prefill", "How many ranks prefill. The rest decode", {.otherwise = "half the ranks"}};

}  // namespace fabscope::option

namespace fabscope {
namespace {

struct Pools {
  int prefill;
  int decode;

  [[nodiscard]] int requests() const { return std::max(prefill, decode); }

  /// The other end of each of this rank's requests.
  [[nodiscard]] std::vector<int> partners(int rank) const {
    const bool prefills = rank < prefill;
    std::vector<int> partners;
    for (int request = prefills ? rank : rank - prefill; request < requests();
         request += prefills ? prefill : decode) {
      partners.push_back(prefills ? prefill + request % decode : request % prefill);
    }
    return partners;
  }
};

class KvStep final : public Step {
 public:
  KvStep(Rank& rank, const KvCache& cache, Pools pools, Seconds compute)
      : rank_{rank},
        cache_{cache},
        self_{rank.world().index},
        prefills_{self_ < pools.prefill},
        partners_{pools.partners(self_)},
        layer_time_{compute / cache.layers.size()},
        compute_{rank.stream("compute")},
        network_{rank.stream("network")},
        memory_{rank.allocate({partners_.size() * cache.total.count})} {}

  void connect() override { exchange(network_, messages(0, {0})); }

  Ticket enqueue() override {
    Ticket last;
    std::vector<Message> receives;
    std::uint64_t offset = 0;
    for (const Bytes layer : cache_.layers) {
      std::vector<Message> batch = messages(offset, layer);
      offset += layer.count;
      if (!prefills_) {
        receives.insert(receives.end(), batch.begin(), batch.end());
      } else if (layer_time_ > Seconds{0}) {
        last = exchange({network_, rank_.compute(compute_, layer_time_)}, std::move(batch));
      } else {
        last = exchange(network_, std::move(batch));
      }
    }
    // A decode rank has its pages ready before the first layer comes.
    return prefills_ ? last : exchange(network_, std::move(receives));
  }

  [[nodiscard]] std::vector<Content> inputs(std::uint64_t round) const override {
    return prefills_ ? contents(round) : std::vector<Content>{};
  }
  [[nodiscard]] std::vector<Content> outputs(std::uint64_t round) const override {
    return prefills_ ? std::vector<Content>{} : contents(round);
  }

 private:
  /// The same part of each request's cache.
  [[nodiscard]] std::vector<Message> messages(std::uint64_t offset, Bytes size) const {
    std::vector<Message> batch;
    batch.reserve(partners_.size());
    for (std::size_t i = 0; i < partners_.size(); ++i) {
      batch.push_back(
          {partners_[i], memory_.buffer().slice(i * cache_.total.count + offset, size.count)});
    }
    return batch;
  }

  Ticket exchange(On on, std::vector<Message> batch) {
    Exchange exchange{"kv-transfer", cache_.datatype};
    (prefills_ ? exchange.sends : exchange.receives) = std::move(batch);
    return rank_.exchange(rank_.world(), on, std::move(exchange));
  }

  [[nodiscard]] std::vector<Content> contents(std::uint64_t round) const {
    std::vector<Content> caches;
    for (const auto& [partner, buffer] : messages(0, cache_.total)) {
      caches.push_back({buffer, Pattern::message(cache_.datatype, round, std::min(self_, partner),
                                                 std::max(self_, partner))});
    }
    return caches;
  }

  Rank& rank_;
  const KvCache& cache_;
  int self_;
  bool prefills_;
  std::vector<int> partners_;
  Seconds layer_time_;
  Stream compute_;
  Stream network_;
  Allocation memory_;
};

KvCache read_cache(const Options& options) {
  return {read_model(options, "kv-transfer"), options[option::context],
          options[option::kv_datatype]};
}

Pools read_pools(const WorkloadInput& input) {
  if (input.ranks < 2) {
    throw InputError{"kv-transfer needs a prefill rank and a decode rank. Use --np 2 or more."};
  }
  const auto prefill = input.options.given(option::prefill_ranks.within(1, input.ranks - 1))
                           .value_or(input.ranks / 2);
  return {prefill, input.ranks - prefill};
}

class KvTransfer final : public Workload {
 public:
  explicit KvTransfer(const WorkloadInput& input)
      : name_{input.name},
        repeats_{input.options},
        cache_{read_cache(input.options)},
        pools_{read_pools(input)} {
    repeats_.compute = input.options[option::compute];
  }

  [[nodiscard]] bool is_point_to_point() const override { return true; }

  Task run(Rank& rank) const override {
    KvStep step{rank, cache_, pools_, repeats_.compute};
    const std::string label = fmt::format("{} {}", name_, to_text(cache_.total));
    co_await measure(rank, rank.stream("compute"), step, repeats_, name_, label);
  }

  [[nodiscard]] Bytes memory_per_rank() const override {
    return {cache_.total.count *
            std::max(pools_.partners(0).size(), pools_.partners(pools_.prefill).size())};
  }

  [[nodiscard]] nlohmann::ordered_json describe() const override {
    return {{"phase", name_},
            {"workload", "kv-transfer"},
            {"compute_s", repeats_.compute.count()},
            {"warmup_iterations", repeats_.warmups},
            {"prefill_ranks", pools_.prefill},
            {"decode_ranks", pools_.decode},
            {"requests_per_iteration", pools_.requests()},
            {"model", cache_.to_json()},
            {"summary",
             fmt::format("Ranks: {} prefill, {} decode. Requests per iteration: {}, each of "
                         "S_KV = {} bytes, by the rule {}{}.",
                         pools_.prefill, pools_.decode, pools_.requests(), cache_.kv().count,
                         cache_.rule(),
                         cache_.state.count > 0
                             ? fmt::format(", and {} bytes of fixed state", cache_.state.count)
                             : "")}};
  }

 private:
  std::string name_;
  Repeats repeats_;
  KvCache cache_;
  Pools pools_;
};

}  // namespace

/// Prefill ranks send each request's KV cache to a decode rank, a layer at a time, while they
/// compute the next layer. The first ranks prefill. In an iteration every rank of the larger pool
/// has one request, and their partners are taken from the smaller pool in turn.
WorkloadSpecs kv_transfer_workloads() {
  const OptionSpecs own{
      option::model,
      option::model_keys,
      option::context,
      option::kv_datatype,
      option::prefill_ranks,
      option::compute.meaning_here("Prefill time in an iteration, spread over the layers")};
  return {{"kv-transfer", "Prefill ranks send KV caches to decode ranks, layer by layer",
           own + Repeats::specs(), make<KvTransfer>}};
}

}  // namespace fabscope
