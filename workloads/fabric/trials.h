// The frame round loads, and the options that all fabric workloads have.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "workloads/core/workload.h"
#include "workloads/fabric/load.h"
#include "workloads/fabric/pairs.h"

namespace fabscope::fabric {

using Loads = std::vector<Load>;

inline constexpr Length two_seconds{Seconds{2}};
inline constexpr Bytes small_message{64 << 10};

/// What one rank saw of a trial.
struct Verdict {
  Seconds backlog{0};  ///< The worst of its paced loads'.
  std::int64_t losses = 0;
};

class FabricWorkload : public Workload {
 public:
  [[nodiscard]] nlohmann::ordered_json describe() const final;
  [[nodiscard]] bool is_point_to_point() const final { return !has_collectives_; }

 protected:
  /// `usual` holds if the options give no length.
  FabricWorkload(std::string workload, const WorkloadInput& input, const Length& usual);

  /// Connects, warms up, measures between two barriers, and checks.
  Task run_trial(Rank& rank, const std::string& phase, const Loads& loads,
                 Verdict* verdict = nullptr) const;

  /// A rate, or a share of the line rate.
  [[nodiscard]] std::optional<BitRate> read_load(const Options& options,
                                                 const std::string& key) const;
  /// A flow for each pair, in windows of `--window` or of a few milliseconds.
  [[nodiscard]] Loads flows(const Pairs& pairs, Bytes size, std::optional<BitRate> offered,
                            std::string_view label = mark::flow) const;
  /// For a workload that a number of repeats does not suit.
  void require_duration(const Options& options, const std::string& why) const;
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
  Length warmup_;
  bool checks_;
  bool has_collectives_ = false;
  Bytes memory_{0};
  Seconds longest_repeat_{0};
};

/// Sizes of messages, which are above 0.
std::vector<Bytes> read_message_sizes(const Options& options, Bytes fallback);
Bytes read_one_size(const Options& options, const std::string& key, Bytes fallback);
std::optional<std::int64_t> read_window(const Options& options);
/// A time above 0.
std::optional<Seconds> read_span(const Options& options, const std::string& key);

}  // namespace fabscope::fabric
