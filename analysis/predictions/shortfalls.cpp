// Whether a figure is normal, and if it is not, what would give it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/predictions/predictions.h"
#include "analysis/render/format.h"
#include "analysis/render/verdict.h"

namespace fabscope {
namespace {

/// Healthy machines come within about 15% of the prediction.
constexpr double normal_share = 0.8;
/// A single channel's rate differs more between machines, and latency far more.
constexpr double normal_share_of_sendrecv = 0.7;
constexpr double normal_latency_factor = 4;
/// Below this size only a row that rates limit is judged.
constexpr Bytes large{16 << 20};
constexpr double max_credible_share = 1.5;
constexpr double tolerance = 0.1;

constexpr double gbyte_per_s = 8e9;

/// A lesser cluster, at the low and at the high end of what such a one gives.
struct Cause {
  std::string name;
  Hardware low, high;
};

class Causes {
 public:
  Causes(const Report& report, const GroupShape& shape)
      : healthy_{report.hardware}, setup_{report.setup}, shape_{shape} {
    if (setup_.lab_burst || setup_.is_simulated()) return;
    if (shape.hosts > 1) add_of_nics();
    if (healthy_.nccl_runs_collectives) add_of_nccl();
  }

  std::vector<Cause> all;

 private:
  /// Rates here are in bits per second for each GPU.
  [[nodiscard]] Hardware with_nics(double rate) const {
    Hardware lesser = healthy_;
    lesser.line_rate = BitRate{std::min(rate, healthy_.line_rate->bits_per_s)};
    return lesser;
  }
  [[nodiscard]] static Hardware with_nvlink(Hardware lesser, double rate) {
    lesser.nvlink_rate = BitRate{rate};
    lesser.has_nvls = false;
    return lesser;
  }
  void add(std::string name, const Hardware& lesser) {
    all.push_back({std::move(name), lesser, lesser});
  }

  void add_of_nics() {
    const double rate = healthy_.line_rate->bits_per_s;
    const int rails = shape_.rails;
    add(rails > 1 ? "half the NICs, or NICs at half their rate"
                  : "a link or a PCIe slot at half its rate",
        with_nics(rate / 2));
    if (rails != 4)
      add(rails > 4 ? "a quarter of the NICs" : "a link at a quarter of its rate",
          with_nics(rate / 4));
    if (rails > 2) add("one NIC for each host", with_nics(rate / rails));
    if (healthy_.nccl_runs_collectives && setup_.gpudirect.empty()) {
      all.push_back({"no GPUDirect RDMA", with_nics(8 * gbyte_per_s), with_nics(20 * gbyte_per_s)});
    }
    if (setup_.transport != "verbs") {
      all.push_back({"TCP in place of RDMA", with_nics(0.1 * gbyte_per_s / rails),
                     with_nics(10 * gbyte_per_s / rails)});
    }
  }

  void add_of_nccl() {
    // A channel is a block of threads, and uses one NIC.
    for (const int channels : {1, 2, 4, 8}) {
      const auto limited = [&](double each) {
        const int nics = std::min(channels, shape_.rails);
        const Hardware lesser =
            shape_.hosts == 1
                ? healthy_
                : with_nics(std::min(channels * each, nics * healthy_.line_rate->bits_per_s) /
                            shape_.rails);
        return with_nvlink(lesser, channels * each / 0.8);
      };
      all.push_back({fmt::format("too few channels, about {}", channels), limited(20 * gbyte_per_s),
                     limited(25 * gbyte_per_s)});
    }
    if (shape_.max_local == 1 || !healthy_.nvlink_rate) return;
    if (healthy_.has_nvls)
      add("NVLS turned off", with_nvlink(healthy_, healthy_.nvlink_rate->bits_per_s));
    all.push_back({"PCIe in place of NVLink", with_nvlink(healthy_, 8 * gbyte_per_s),
                   with_nvlink(healthy_, 50 * gbyte_per_s)});
  }

  const Hardware& healthy_;
  const Setup& setup_;
  GroupShape shape_;
};

Shortfall explain(const Report& report, std::size_t index) {
  const CollectiveRow& row = report.collectives[index];
  const double share = *row.share_of_predicted();
  const auto share_with = [&](const Hardware& lesser) {
    return row.predicted->time / predict_row(row, report.setup, lesser)->time();
  };
  Shortfall shortfall{index};
  for (const Cause& cause : Causes{report, *row.shape}.all) {
    const double high = share_with(cause.high);
    if (high < 1 && share >= share_with(cause.low) * (1 - tolerance) &&
        share <= high * (1 + tolerance))
      shortfall.causes.push_back(cause.name);
  }
  shortfall.summary =
      fmt::format("{}{} of {}{} reaches {} of the predicted BusBW: {} of {}.",
                  report.logged_runs.size() > 1 ? fmt::format("Run {}: ", row.logged_run + 1) : "",
                  label_of(row), to_text(row.size), row.in_place.value_or(false) ? " in place" : "",
                  percent(share), quantity(row.bandwidth->busbw_gbytes_per_s, "GB/s"),
                  quantity(row.predicted->bandwidth.busbw_gbytes_per_s, "GB/s"));
  if (!shortfall.causes.empty())
    shortfall.summary +=
        fmt::format(" That figure would come from: {}.", fmt::join(shortfall.causes, "; or "));
  return shortfall;
}

bool is_well_below(const Report& report, const CollectiveRow& row) {
  const double of_latency =
      predict_row(row, report.setup, report.hardware)->latency / row.predicted->time;
  const double of_rates = row.collective == "sendrecv" ? normal_share_of_sendrecv : normal_share;
  const double slowest = of_latency * normal_latency_factor + (1 - of_latency) / of_rates;
  return (of_latency < 0.2 || row.size.count >= large.count) &&
         *row.share_of_predicted() * slowest < 1;
}

}  // namespace

std::vector<std::size_t> judged_rows(const Report& report) {
  const std::vector<CollectiveRow>& rows = report.collectives;
  std::map<std::tuple<std::size_t, std::string_view, std::string_view>, std::size_t> largest;
  const auto weight = [&](std::size_t i) {
    return std::pair{rows[i].size.count, rows[i].share_of_predicted()};
  };
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const CollectiveRow& row = rows[i];
    // A real job's communicators share the links, and the GPUs with its compute.
    if (row.communicator != rows.front().communicator) return {};
    const bool ran_alone = row.in_place || row.average_time;
    if (!ran_alone || !row.share_of_predicted() || report.is_trial(row)) continue;
    std::size_t& best =
        largest.try_emplace({row.logged_run, row.phase, row.collective}, i).first->second;
    if (weight(i) > weight(best)) best = i;
  }
  std::vector<std::size_t> judged;
  for (const auto& [key, i] : largest) {
    // The cluster is not the one that was described.
    if (rows[i].size.count >= large.count && rows[i].share_of_predicted() > max_credible_share)
      return {};
    const bool is_normal =
        rows[i].size.count >= large.count && rows[i].share_of_predicted() >= normal_share;
    if (is_normal || is_well_below(report, rows[i])) judged.push_back(i);
  }
  std::ranges::sort(judged);
  return judged;
}

std::vector<Shortfall> find_shortfalls(const Report& report) {
  std::vector<Shortfall> all;
  // A finding has already said more.
  if (!report.diagnosis.findings.empty()) return all;
  for (const std::size_t i : judged_rows(report)) {
    if (is_well_below(report, report.collectives[i])) all.push_back(explain(report, i));
  }
  return all;
}

}  // namespace fabscope
