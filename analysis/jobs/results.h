// What training, mixture-of-experts and serving phases report beyond their collectives. A plan
// leaves what is measured empty.
#pragma once

#include <algorithm>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "analysis/times.h"

namespace fabscope {

struct Report;

struct TrainingResult {
  /// One parallel dimension.
  struct Dimension {
    std::string name;
    int ranks = 0;
    /// How long a rank's compute waited for it in a step, on average.
    std::optional<Seconds> exposed{};
    /// Over all of its operations: their S x algo_factor by their time.
    std::optional<double> busbw_gbytes_per_s{};
  };

  std::string phase;
  std::int64_t steps = 0;
  std::optional<TimeStatistics> step_time{};
  std::optional<double> bubble{};
  std::vector<Dimension> dimensions{};
};

struct MoeResult {
  /// Dispatch or combine.
  struct Leg {
    std::optional<TimeStatistics> latency;  ///< Over layers, each by its slowest rank.
    std::vector<Seconds> p99_by_rank;
    std::optional<double> fabric_bytes;   ///< A rank's mean in a layer, with padding.
    std::optional<double> payload_bytes;  ///< To other ranks, without.
    std::optional<double> goodput_gbytes_per_s;
  };

  std::string phase;
  int ranks = 0;
  double t_dispatch_bytes = 0;
  double t_egress_bytes = 0;
  double expert_imbalance = 0;
  double rank_imbalance = 0;
  int hot_rank = 0;
  double dropped_share = 0;
  Leg dispatch{}, combine{};
};

struct ServingResult {
  /// Of the requests that finished.
  struct Measured {
    std::int64_t finished = 0;
    std::int64_t preempted = 0;
    Seconds duration{0};
    TimeStatistics ttft, queue, prefill, transfer, decode_start;
    TimeStatistics kv_transfer;  ///< With the part that prefill hides.
    std::optional<TimeStatistics> itl;
    double input_tokens_per_s = 0;
    double output_tokens_per_s = 0;
    double inference_goodput_tokens_per_s = 0;
    std::optional<double> fabric_goodput_gbytes_per_s, kv_goodput_gbytes_per_s;
    std::optional<double> slo_share;
  };

  std::string phase;
  std::int64_t requests = 0;
  std::int64_t kv_bytes = 0;
  std::optional<double> prefix_hit_rate{};
  std::optional<Measured> measured{};
};

/// One trial of a workload that tests the fabric by itself, or the conclusion from several.
struct FabricResult {
  struct Figure {
    std::string key, label;
    std::string unit;  ///< "%" is of a fraction, and "bool" of 0 or 1.
    std::optional<double> value;
    std::string observation_point = "endpoint";
  };
  struct Series {
    std::string label, x_label, x_unit, y_unit;
    std::vector<double> x{}, y{};
  };
  struct Flow {
    int from, to;
    Bytes bytes;
    BitRate goodput;
  };

  [[nodiscard]] std::optional<double> figure(std::string_view key) const {
    const auto found = std::ranges::find(figures, key, &Figure::key);
    return found == figures.end() ? std::nullopt : found->value;
  }
  /// Like "incast, 64 KiB".
  [[nodiscard]] std::string title() const {
    return size.count == 0 ? phase : phase + ", " + to_text(size);
  }

  std::string phase, workload;
  Bytes size{0};              ///< 0 for a conclusion from several sizes.
  bool is_open_loop = false;  ///< A timetable set its length, and not the fabric.
  bool is_timed = false;      ///< It ran for a duration, and not for a number of repeats.
  std::vector<Figure> figures{};
  std::vector<Series> series{};
  std::vector<Flow> flows{};  ///< The slowest first, and at most 1,024.
  std::vector<std::string> notes{};
  bool is_step = false;  ///< Of a search, whose conclusion follows.
};

struct JobResults {
  /// The phases that have no Roofline, since arrivals or a timetable set their time.
  [[nodiscard]] std::set<std::string> open_loops() const;
  /// Whether the phase's flows sent all they could for a set time.
  [[nodiscard]] bool has_timed_flows(const std::string& phase) const;

  std::vector<FabricResult> fabric;
  std::vector<TrainingResult> training;
  std::vector<MoeResult> moe;
  std::vector<ServingResult> serving;
};

void add_results_json(nlohmann::ordered_json& document, const Report& report);
std::string describe_results(const Report& report);

}  // namespace fabscope
