// The workloads whose traffic is messages between pairs of ranks.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "workloads/builtin/model_options.h"
#include "workloads/fabric/fabric.h"
#include "workloads/fabric/trials.h"
#include "workloads/random.h"

namespace fabscope {
namespace fabric {
namespace {

using namespace std::chrono_literals;

constexpr Length two_seconds{2s};
constexpr Bytes small_message{64 << 10};

Pairs both_ways(Pairs pairs) {
  const std::size_t count = pairs.size();
  pairs.reserve(2 * count);
  for (std::size_t i = 0; i < count; ++i) pairs.emplace_back(pairs[i].second, pairs[i].first);
  return pairs;
}

std::optional<std::int64_t> read_count(const Options& options, const char* key, int most,
                                       int ranks) {
  const auto count = options.integer(key, 1, INT32_MAX);
  if (count > most) options.reject(key, fmt::format("{} ranks allow at most {}.", ranks, most));
  return count;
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

/// The senders are the last ranks, which are the least likely to share the receiver's host.
Pairs read_incast(const Options& options, int ranks) {
  const auto receiver = static_cast<int>(options.integer("root", 0, ranks - 1).value_or(0));
  Pairs pairs(read_count(options, "senders", ranks - 1, ranks).value_or(ranks - 1));
  for (int i = 0; i < std::ssize(pairs); ++i)
    pairs[i] = {(receiver + ranks - 1 - i) % ranks, receiver};
  return pairs;
}

/// Sattolo's shuffle, which leaves no rank to itself.
Pairs permutation(int ranks, std::int64_t seed) {
  std::vector<int> targets = first_ranks(ranks);
  Random random{seed};
  for (int i = ranks - 1; i > 0; --i) std::swap(targets[i], targets[random.below(i)]);
  Pairs pairs(ranks);
  for (int from = 0; from < ranks; ++from) pairs[from] = {from, targets[from]};
  return pairs;
}

/// A tournament by the circle method, first one way and then the other.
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

std::optional<std::int64_t> read_window(const Options& options) {
  return options.integer("window", 1, 1024);
}

class Flows final : public FabricWorkload {
 public:
  Flows(const std::string& workload, const WorkloadInput& input)
      : FabricWorkload{workload, input, workload == "all-pairs" ? Length{500ms} : two_seconds},
        sizes_{read_message_sizes(input.options,
                                  Bytes{workload == "incast" ? small_message.count : 1 << 20})},
        offered_{read_load(input.options, "load")} {
    const Options& options = input.options;
    window_ = read_window(options);
    if (workload == "throughput") pairs_ = read_directed_pairs(options, ranks_);
    if (workload == "bisection") pairs_ = both_ways(halves_of(first_ranks(ranks_)));
    if (workload == "incast") pairs_ = read_incast(options, ranks_);
    if (workload == "permutation") {
      pairs_ = permutation(ranks_, read_seed(options));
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
  [[nodiscard]] int rounds() const { return pairs_.empty() ? tournament_rounds(ranks_) : 1; }
  [[nodiscard]] Pairs pairs_of(int round) const {
    return pairs_.empty() ? tournament_round(ranks_, round) : pairs_;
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
        pairs_{read_incast(input.options, ranks_)},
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

/// Whether all ranks say yes. Rank 0 collects the answers.
Task agree(Rank& rank, bool& yes) {
  const Group world = rank.world();
  if (world.index > 0) rank.post_note(0, {yes});
  for (int awaited = world.index == 0 ? world.size - 1 : 1; awaited > 0; --awaited) {
    const Rank::Wait heard = rank.wait(Wake{.on_note = true});
    co_await heard;
    yes &= rank.take_note()->values.at(0) != 0;
  }
  for (int other = 1; world.index == 0 && other < world.size; ++other) rank.post_note(other, {yes});
  co_await rank.barrier();
}

class LoadSearch final : public FabricWorkload {
 public:
  LoadSearch(const std::string& workload, const WorkloadInput& input)
      : FabricWorkload{workload, input, two_seconds},
        sizes_{read_message_sizes(input.options, small_message)},
        pairs_{input.options.has("senders") ? read_incast(input.options, ranks_)
                                            : read_directed_pairs(input.options, ranks_)},
        trials_{input.options.integer("search-trials", 1, 30).value_or(10)},
        counts_resends_{!input.options.text("uet-service")} {
    require_duration(input.options, "a backlog shows only over time.");
    window_ = read_window(input.options);
    if (!line_rate_) {
      input.options.reject(
          "line-rate", "load-search needs this, to know where to search. Give the ports' rate.");
    }
    for (const Bytes size : sizes_) size_up(flows(pairs_, size, line_rate_));
  }

  Task run(Rank& rank) const override {
    for (const Bytes size : sizes_) {
      double carried = 0, too_much = line_rate_->bits_per_s;
      for (std::int64_t trial = 0, halvings = 0, repeats = 0; halvings < trials_; ++trial) {
        const BitRate offered{(carried + too_much) / 2};
        const Loads loads = flows(pairs_, size, offered);
        Verdict verdict;
        rank.take_stolen_time();
        co_await run_trial(rank, name_, loads, &verdict);
        bool was_undisturbed = rank.take_stolen_time() < least_disturbance;
        bool sustained = verdict.backlog <= backlog_allowed * *length_.duration &&
                         (verdict.losses <= 0 || !counts_resends_);
        co_await agree(rank, sustained);
        co_await agree(rank, was_undisturbed);
        const Phase phase = rank.phase(name_, trial, PhaseKind::check);
        if (rank.world().index == 0) rank.mark({mark::sustained, trial, sustained, {}, rank.now()});
        // A backlog from a stopped CPU says nothing of the fabric, and the search never goes back.
        if (!sustained && !was_undisturbed && repeats++ < most_repeats) continue;
        (sustained ? carried : too_much) = offered.bits_per_s;
        repeats = 0;
        rank.show_progress(fmt::format("{} {}", name_, to_text(size)), ++halvings, trials_,
                           "trials");
      }
    }
  }

 private:
  [[nodiscard]] std::int64_t trials() const override { return std::ssize(sizes_) * trials_; }

  /// Of a trial's time: as fine as ten halvings.
  static constexpr double backlog_allowed = 0.001;
  static constexpr Seconds least_disturbance{0.02};
  static constexpr int most_repeats = 2;

  std::vector<Bytes> sizes_;
  Pairs pairs_;
  std::int64_t trials_;
  bool counts_resends_;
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
    const Pairs senders = read_incast(options, ranks_);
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
        pairs_{read_pairs(input.options, ranks_, 1)} {
    if (const auto load = read_load(input.options, "background")) {
      if (!length_.duration) require_duration(input.options, "the background runs for a time.");
      background_ =
          flows(both_ways(halves_of(first_ranks(ranks_))), small_message, load, mark::background);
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

std::unique_ptr<Workload> make_load_search(const std::string& workload,
                                           const WorkloadInput& input) {
  return std::make_unique<fabric::LoadSearch>(workload, input);
}

std::unique_ptr<Workload> make_convergence(const std::string& workload,
                                           const WorkloadInput& input) {
  return std::make_unique<fabric::Convergence>(workload, input);
}

std::unique_ptr<Workload> make_latency(const std::string& workload, const WorkloadInput& input) {
  return std::make_unique<fabric::Latency>(workload, input);
}

}  // namespace fabscope
