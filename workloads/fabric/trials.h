// The frame round loads, and the options that all fabric workloads have.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "workloads/core/workload.h"
#include "workloads/fabric/load.h"
#include "workloads/fabric/pairs.h"

namespace fabscope::option {

constexpr auto message_size =
    size.meaning_here("The size of a message").by_default("1M").within(1, 0);
constexpr auto small_message_size = message_size.by_default("64K");
constexpr Option<Seconds> duration{"duration", "Of each trial", {.fallback = "2s", .min = 1e-6}};
constexpr auto repeats =
    iters.meaning_here("Repeats in each trial. With --duration, whichever ends first")
        .by_default("");
constexpr Option<Seconds> warmup_time{
    "warmup-time", "Before each trial, in place of -w", {.min = 1e-6}};
constexpr Option<std::int64_t> window{
    "window",
    "Messages that a flow has in flight",
    {.otherwise = "5 ms of them, at most 256 or 64 MiB", .min = 1, .max = 1024}};
constexpr Option<BitRate> load{
    "load", "Pace each flow at this rate, or at a share of --line-rate such as 50%"};
constexpr Option<Seconds> interval{"interval", "What the rates are averaged over", {.min = 1e-6}};

}  // namespace fabscope::option

namespace fabscope::fabric {

using Loads = std::vector<Load>;

/// What one rank saw of a trial.
struct Verdict {
  Seconds backlog{0};  ///< The worst of its paced loads'.
  std::int64_t losses = 0;
};

class FabricWorkload : public Workload {
 public:
  /// Those that all fabric workloads have, beside their length.
  static OptionSpecs specs() {
    return {option::warmup_time, option::warmup_iters, option::check_once};
  }

  [[nodiscard]] nlohmann::ordered_json describe() const final;
  [[nodiscard]] std::optional<Timetable> timetable() const final;
  [[nodiscard]] bool is_point_to_point() const final { return !has_collectives_; }

 protected:
  /// `usual` holds if the options give no length.
  FabricWorkload(const WorkloadInput& input, const Length& usual);

  /// Connects, warms up, measures between two barriers, and checks.
  Task run_trial(Rank& rank, const std::string& phase, const Loads& loads,
                 Verdict* verdict = nullptr) const;

  /// A rate, or a share of the line rate.
  [[nodiscard]] std::optional<BitRate> read_load(const Options& options,
                                                 const Option<BitRate>& key) const;
  /// A flow for each pair, in windows of `--window` or of a few milliseconds.
  [[nodiscard]] Loads flows(const Pairs& pairs, Bytes size, std::optional<BitRate> offered,
                            std::string_view label = mark::flow) const;
  /// Keeps what the hungriest rank needs for these, and how long their slowest repeat takes.
  void size_up(const Loads& loads);
  [[nodiscard]] Bytes memory_per_rank() const final { return memory_; }
  /// How many times a job calls `run_trial`.
  [[nodiscard]] virtual std::int64_t trials() const { return 1; }
  virtual void add_settings(nlohmann::ordered_json& /*settings*/) const {}

  std::string workload_, name_;
  const Cluster& cluster_;
  Length length_;
  std::optional<BitRate> line_rate_;
  std::optional<std::int64_t> window_;

 private:
  [[nodiscard]] Seconds total_time() const;

  Length warmup_;
  bool checks_;
  bool has_collectives_ = false;
  Bytes memory_{0};
  std::size_t busy_links_ = 0;
  Seconds longest_repeat_{0};
};

/// Sizes of messages, which are above 0.
std::vector<Bytes> read_message_sizes(const Options& options, const Option<Bytes>& size);

}  // namespace fabscope::fabric
