// The workloads whose traffic is messages between pairs of ranks.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "workloads/core/measurement.h"
#include "workloads/core/workload.h"
#include "workloads/fabric/trials.h"

namespace fabscope::option {

constexpr auto round_duration = duration.meaning_here("Of each round").by_default("500ms");
constexpr auto bursts = repeats.by_default("50");
constexpr auto convergence_duration = duration.by_default("4s");
constexpr Option<std::int64_t> flows{"flows",
                                     "How many there are before they double",
                                     {.otherwise = "half the senders", .min = 1, .max = 256}};
constexpr auto ping_size = message_size.by_default("64");
constexpr auto pings = repeats.by_default("1000");
constexpr auto ping_pairs = pairs.by_default("1").or_else("");
constexpr Option<BitRate> background{
    "background",
    "Measure again beside this load on every rank: a rate, or a share of --line-rate"};

}  // namespace fabscope::option

namespace fabscope {
namespace fabric {
namespace {

using namespace std::chrono_literals;

class Flows final : public FabricWorkload {
 public:
  explicit Flows(const WorkloadInput& input)
      : FabricWorkload{input,
                       {(input.workload == "all-pairs" ? option::round_duration : option::duration)
                            .default_value()}},
        sizes_{read_message_sizes(input.options, workload_ == "incast" ? option::small_message_size
                                                                       : option::message_size)},
        offered_{read_load(input.options, option::load)} {
    const Options& options = input.options;
    window_ = options.given(option::window);
    if (workload_ == "throughput") pairs_ = read_directed_pairs(options, cluster_);
    if (workload_ == "bisection") pairs_ = both_ways(halves_of(cluster_));
    if (workload_ == "incast") pairs_ = read_incast(options, cluster_);
    if (workload_ == "permutation") {
      pairs_ = permutation(cluster_, options[option::seed]);
    }
    for (const Bytes size : sizes_) size_up(flows(pairs_of(0), size, offered_));
  }

  Task run(Rank& rank) const override {
    for (const Bytes size : sizes_) {
      for (int round = 0; round < rounds(); ++round) {
        const std::shared_ptr<const Loads> loads = loads_of(size, round);
        co_await run_trial(rank, name_, *loads);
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
  /// In virtual time all ranks are in one process, and share them.
  [[nodiscard]] std::shared_ptr<const Loads> loads_of(Bytes size, int round) const {
    const std::pair trial{size.count, round};
    if (std::exchange(last_trial_, trial) != trial)
      last_loads_ = std::make_shared<const Loads>(flows(pairs_of(round), size, offered_));
    return last_loads_;
  }

  std::vector<Bytes> sizes_;
  std::optional<BitRate> offered_;
  Pairs pairs_;  ///< Empty for all pairs in turn.
  mutable std::optional<std::pair<std::uint64_t, int>> last_trial_;
  mutable std::shared_ptr<const Loads> last_loads_;
};

class Burst final : public FabricWorkload {
 public:
  explicit Burst(const WorkloadInput& input)
      : FabricWorkload{input, {.repeats = option::bursts.default_value()}},
        sizes_{read_message_sizes(input.options, option::message_size)},
        pairs_{read_incast(input.options, cluster_)},
        interval_{input.options.given(option::interval)} {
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
  explicit Convergence(const WorkloadInput& input)
      : FabricWorkload{input, {option::convergence_duration.default_value()}} {
    const Options& options = input.options;
    window_ = options.given(option::window);
    interval_ = options.given(option::interval).value_or(*length_.duration / 40);
    if (interval_ > *length_.duration / 8 || interval_ < *length_.duration / 100'000) {
      options.reject(option::interval, "--duration must hold from 8 to 100,000 of these.");
    }
    const Pairs senders = read_incast(options, cluster_);
    const auto first =
        options.given(option::flows).value_or(std::max<std::int64_t>(std::ssize(senders) / 2, 1));
    Pairs pairs(2 * first);
    for (std::size_t i = 0; i < pairs.size(); ++i) pairs[i] = senders[i % senders.size()];
    loads_ = flows(pairs, options[option::small_message_size], std::nullopt);
    for (Load& load : std::span{loads_}.subspan(first)) load.start = *length_.duration / 2;
    size_up(loads_);
  }

  Task run(Rank& rank) const override { return run_trial(rank, name_, loads_); }

 private:
  void add_settings(nlohmann::ordered_json& settings) const override {
    settings[setting::interval_s] = interval_.count();
  }

  Seconds interval_;
  Loads loads_;
};

class Latency final : public FabricWorkload {
 public:
  explicit Latency(const WorkloadInput& input)
      : FabricWorkload{input, input.options.has(option::background)
                                  ? Length{option::duration.default_value()}
                                  : Length{.repeats = option::pings.default_value()}},
        sizes_{read_message_sizes(input.options, option::ping_size)},
        pairs_{read_pairs(input.options, cluster_, option::ping_pairs)} {
    if (const auto load = read_load(input.options, option::background)) {
      if (!length_.duration)
        input.options.reject(option::pings,
                             "the background runs for a time. Give --duration in its place.");
      background_ = flows(both_ways(halves_of(cluster_)),
                          option::small_message_size.default_value(), load, mark::background);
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

WorkloadSpecs flow_workloads() {
  using namespace fabric;
  using namespace option;
  const OptionSpecs common = FabricWorkload::specs();
  const auto of_flows = [&](const Option<Bytes>& sized, const Option<Seconds>& lasting,
                            const OptionSpecs& own) {
    return own + size_sweep_options(sized) + OptionSpecs{window, load, lasting, repeats} + common;
  };
  return {
      {"throughput", "Each rank of the first half of the hosts sends to its like in the second",
       of_flows(message_size, duration, {pairs, bidirectional}), make<Flows>},
      {"bisection", "The same pairs, both ways", of_flows(message_size, duration, {}), make<Flows>},
      {"permutation", "Each rank sends to one other, in a random cycle",
       of_flows(message_size, duration, {seed}), make<Flows>},
      {"all-pairs", "Every ordered pair of hosts, in rounds in which no rank has two flows",
       of_flows(message_size, round_duration, {}), make<Flows>},
      {"incast", "Many ranks send to one",
       of_flows(small_message_size, duration, {receiver, senders}), make<Flows>},
      {"burst", "Many ranks start one message to one rank together, again and again",
       OptionSpecs{
           receiver, senders,
           interval.meaning_here("Between bursts").or_else("so that the link is half idle")} +
           size_sweep_options(message_size) + OptionSpecs{duration.by_default(""), bursts} + common,
       make<Burst>},
      {"convergence", "Flows to one rank, and as many more from half time",
       OptionSpecs{receiver, senders, flows, small_message_size, window, convergence_duration,
                   interval.or_else("a 40th of the duration")} +
           common,
       make<Convergence>},
      {"latency", "Ping-pong, idle and beside a load",
       OptionSpecs{ping_pairs, background} + size_sweep_options(ping_size) +
           OptionSpecs{duration.by_default("").or_else("2s with --background"), pings} + common,
       make<Latency>}};
}

}  // namespace fabscope
