// The search for the highest load that the fabric carries without backlog or loss.
#include <fmt/format.h>

#include "workloads/core/measurement.h"
#include "workloads/core/workload.h"
#include "workloads/fabric/trials.h"

namespace fabscope::option {

constexpr Option<int> search_trials{
    "search-trials", "How often to halve the range", {.fallback = "10", .min = 1, .max = 30}};

}  // namespace fabscope::option

namespace fabscope {
namespace fabric {
namespace {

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
  explicit LoadSearch(const WorkloadInput& input)
      : FabricWorkload{input, {option::duration.default_value()}},
        sizes_{read_message_sizes(input.options, option::small_message_size)},
        pairs_{input.options.has(option::senders) ? read_incast(input.options, cluster_)
                                                  : read_directed_pairs(input.options, cluster_)},
        trials_{input.options[option::search_trials]},
        counts_retransmissions_{!input.options.given(option::uet_service)} {
    window_ = input.options.given(option::window);
    if (!line_rate_) {
      input.options.reject(
          option::line_rate,
          "load-search needs this, to know where to search. Give the ports' rate.");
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
        bool was_undisturbed = rank.take_stolen_time() < min_disturbance;
        bool sustained = verdict.backlog <= backlog_allowed * *length_.duration &&
                         (verdict.losses <= 0 || !counts_retransmissions_);
        co_await agree(rank, sustained);
        co_await agree(rank, was_undisturbed);
        const Phase phase = rank.phase(name_, trial, PhaseKind::check);
        if (rank.world().index == 0) rank.mark({mark::sustained, trial, sustained, {}, rank.now()});
        // A backlog from a stopped CPU says nothing of the fabric, and the search never goes back.
        if (!sustained && !was_undisturbed && repeats++ < max_repeats) continue;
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
  static constexpr Seconds min_disturbance{0.02};
  static constexpr int max_repeats = 2;

  std::vector<Bytes> sizes_;
  Pairs pairs_;
  std::int64_t trials_;
  bool counts_retransmissions_;
};

}  // namespace
}  // namespace fabric

WorkloadSpecs load_search_workloads() {
  using namespace option;
  const OptionSpecs own{pairs.needing("no --senders"),
                        bidirectional.needing("no --senders"),
                        senders.or_else("pairs, as in throughput"),
                        receiver.needing("--senders"),
                        search_trials,
                        window,
                        duration};
  return {{"load-search", "Finds the highest load that is carried without backlog or loss",
           own + size_sweep_options(small_message_size) + fabric::FabricWorkload::specs(),
           make<fabric::LoadSearch>}};
}

}  // namespace fabscope
