// The workloads whose traffic is messages between pairs of ranks.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "workloads/fabric/fabric.h"
#include "workloads/fabric/trials.h"
#include "workloads/model/model_options.h"

namespace fabscope {
namespace fabric {
namespace {

using namespace std::chrono_literals;

class Flows final : public FabricWorkload {
 public:
  Flows(const std::string& workload, const WorkloadInput& input)
      : FabricWorkload{workload, input, workload == "all-pairs" ? Length{500ms} : two_seconds},
        sizes_{read_message_sizes(input.options,
                                  Bytes{workload == "incast" ? small_message.count : 1 << 20})},
        offered_{read_load(input.options, "load")} {
    const Options& options = input.options;
    window_ = read_window(options);
    if (workload == "throughput") pairs_ = read_directed_pairs(options, cluster_);
    if (workload == "bisection") pairs_ = both_ways(halves_of(cluster_));
    if (workload == "incast") pairs_ = read_incast(options, cluster_);
    if (workload == "permutation") {
      pairs_ = permutation(cluster_, read_seed(options));
    }
    for (const Bytes size : sizes_) size_up(flows(pairs_of(0), size, offered_));
  }

  Task run(Rank& rank) const override {
    for (const Bytes size : sizes_) {
      for (int round = 0; round < rounds(); ++round) {
        const Loads loads = flows(pairs_of(round), size, offered_);
        co_await run_trial(rank, name_, loads);
        rank.show_progress(fmt::format("{} {}", name_, to_text(size)), round + 1, rounds(),
                           "trials");
      }
    }
  }

 private:
  [[nodiscard]] std::int64_t trials() const override { return std::ssize(sizes_) * rounds(); }
  [[nodiscard]] int rounds() const { return pairs_.empty() ? tournament_rounds(cluster_) : 1; }
  [[nodiscard]] Pairs pairs_of(int round) const {
    return pairs_.empty() ? tournament_round(cluster_, round) : pairs_;
  }

  std::vector<Bytes> sizes_;
  std::optional<BitRate> offered_;
  Pairs pairs_;  ///< Empty for all pairs in turn.
};

class Burst final : public FabricWorkload {
 public:
  Burst(const std::string& workload, const WorkloadInput& input)
      : FabricWorkload{workload, input, {.repeats = 50}},
        sizes_{read_message_sizes(input.options, Bytes{1 << 20})},
        pairs_{read_incast(input.options, cluster_)},
        interval_{read_span(input.options, "interval")} {
    window_ = 1;
    size_up(bursts(sizes_.back()));
  }

  Task run(Rank& rank) const override {
    for (const Bytes size : sizes_) {
      const Loads loads = bursts(size);
      co_await run_trial(rank, name_, loads);
    }
  }

 private:
  [[nodiscard]] std::int64_t trials() const override { return std::ssize(sizes_); }

  /// By default the receiver's link is idle for as long as it is busy.
  [[nodiscard]] Loads bursts(Bytes size) const {
    const Seconds drained = line_rate_ ? 2 * std::ssize(pairs_) * (size / *line_rate_) : 100ms;
    Loads loads = flows(pairs_, size, std::nullopt);
    for (Load& load : loads) {
      load.period = interval_.value_or(std::max<Seconds>(drained, 10ms));
      load.in_step = true;
    }
    return loads;
  }

  std::vector<Bytes> sizes_;
  Pairs pairs_;
  std::optional<Seconds> interval_;
};

class Convergence final : public FabricWorkload {
 public:
  Convergence(const std::string& workload, const WorkloadInput& input)
      : FabricWorkload{workload, input, {4s}} {
    const Options& options = input.options;
    require_duration(options, "the flows double at half time.");
    window_ = read_window(options);
    interval_ = read_span(options, "interval").value_or(*length_.duration / 40);
    if (interval_ > *length_.duration / 8 || interval_ < *length_.duration / 100'000) {
      options.reject("interval", "--duration must hold from 8 to 100,000 of these.");
    }
    const Pairs senders = read_incast(options, cluster_);
    const auto first = options.integer("flows", 1, 256)
                           .value_or(std::max<std::int64_t>(std::ssize(senders) / 2, 1));
    Pairs pairs(2 * first);
    for (std::size_t i = 0; i < pairs.size(); ++i) pairs[i] = senders[i % senders.size()];
    loads_ = flows(pairs, read_one_size(options, "size", small_message), std::nullopt);
    for (Load& load : std::span{loads_}.subspan(first)) load.start = *length_.duration / 2;
    size_up(loads_);
  }

  Task run(Rank& rank) const override { return run_trial(rank, name_, loads_); }

 private:
  void add_settings(nlohmann::ordered_json& settings) const override {
    settings["interval_s"] = interval_.count();
  }

  Seconds interval_;
  Loads loads_;
};

class Latency final : public FabricWorkload {
 public:
  Latency(const std::string& workload, const WorkloadInput& input)
      : FabricWorkload{workload, input,
                       input.options.has("background") ? two_seconds : Length{.repeats = 1000}},
        sizes_{read_message_sizes(input.options, Bytes{64})},
        pairs_{read_pairs(input.options, cluster_, 1)} {
    if (const auto load = read_load(input.options, "background")) {
      if (!length_.duration) require_duration(input.options, "the background runs for a time.");
      background_ = flows(both_ways(halves_of(cluster_)), small_message, load, mark::background);
    }
    size_up(loads_of(sizes_.back(), true));
  }

  Task run(Rank& rank) const override {
    const std::string loaded_name = name_ + std::string{loaded_trial};
    for (const Bytes size : sizes_) {
      const Loads idle = loads_of(size, false), loaded = loads_of(size, true);
      co_await run_trial(rank, name_, idle);
      if (!background_.empty()) co_await run_trial(rank, loaded_name, loaded);
    }
  }

 private:
  [[nodiscard]] std::int64_t trials() const override {
    return std::ssize(sizes_) * (background_.empty() ? 1 : 2);
  }

  [[nodiscard]] Loads loads_of(Bytes size, bool is_loaded) const {
    Loads loads = is_loaded ? background_ : Loads{};
    for (const auto& [from, to] : pairs_)
      loads.push_back({Load::Kind::ping_pong, mark::ping_pong, {from, to}, size});
    return loads;
  }

  std::vector<Bytes> sizes_;
  Pairs pairs_;
  Loads background_;
};

}  // namespace
}  // namespace fabric

std::unique_ptr<Workload> make_flows(const std::string& workload, const WorkloadInput& input) {
  return std::make_unique<fabric::Flows>(workload, input);
}

std::unique_ptr<Workload> make_burst(const std::string& workload, const WorkloadInput& input) {
  return std::make_unique<fabric::Burst>(workload, input);
}

std::unique_ptr<Workload> make_convergence(const std::string& workload,
                                           const WorkloadInput& input) {
  return std::make_unique<fabric::Convergence>(workload, input);
}

std::unique_ptr<Workload> make_latency(const std::string& workload, const WorkloadInput& input) {
  return std::make_unique<fabric::Latency>(workload, input);
}

}  // namespace fabscope
