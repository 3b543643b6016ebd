#include <nlohmann/json.hpp>
#include <numeric>

#include "analysis/jobs/job_sums.h"
#include "analysis/metrics/formulas.h"
#include "workloads/serving/marks.h"

namespace fabscope {
namespace {

using trace::unknown;

/// Where several ranks mark one thing, it has happened once the last has.
struct Timeline {
  std::int64_t arrival_ns = unknown, prefill_start_ns = unknown, prefill_end_ns = unknown;
  std::int64_t kv_start_ns = INT64_MAX, kv_end_ns = unknown;
  std::int64_t first_token_ns = unknown, last_token_ns = unknown;
  std::int64_t input_tokens = 0, output_tokens = 0;
  bool preempted = false, finished = false;
};

std::optional<double> number(const nlohmann::json& value) {
  return value.is_null() ? std::nullopt : std::optional{value.get<double>()};
}

class ServingSums final : public PhaseSums {
 public:
  explicit ServingSums(const nlohmann::json& settings)
      : result_{settings.at("phase"), settings.at("requests"), settings.at("kv_bytes"),
                number(settings.at("prefix_hit_rate"))},
        slo_ttft_s_{number(settings.at("slo_ttft_s"))},
        slo_itl_s_{number(settings.at("slo_itl_s"))} {}

  void add_rank(int /*rank*/, const trace::RankTrace& trace,
                std::span<const std::int64_t> /*operations*/) override {
    for (const trace::MarkRow& mark : trace.marks) {
      if (mark.phase == unknown || trace.phases[mark.phase].name != result_.phase) continue;
      if (mark.operation == unknown) {
        add(mark, mark.time_ns, mark.time_ns);
      } else if (const auto& timer = trace.operations[mark.operation]; timer.end_ns != unknown) {
        add(mark, timer.start_ns, timer.end_ns);
      }
    }
  }

  void finish(const Sections& /*sections*/, Report& report) override {
    drop_limits(report, result_.phase);
    std::erase_if(requests_, [](const auto& entry) {
      const Timeline& each = entry.second;
      return !each.finished || each.kv_start_ns == INT64_MAX ||
             std::min({each.arrival_ns, each.prefill_start_ns, each.prefill_end_ns, each.kv_end_ns,
                       each.first_token_ns}) == unknown;
    });
    if (!report.planned && !requests_.empty()) {
      ServingResult::Measured& measured = result_.measured.emplace();
      add_times(measured);
      add_rates(measured);
      if (report.complete) add_goodput(measured, report);
    }
    report.results.serving.push_back(result_);
  }

 private:
  void add(const trace::MarkRow& mark, std::int64_t start_ns, std::int64_t end_ns) {
    namespace name = serving::mark;
    Timeline& request = requests_[mark.subject];
    const auto raise = [](std::int64_t& latest, std::int64_t time) {
      latest = std::max(latest, time);
    };
    if (mark.name == name::arrival)
      std::tie(request.arrival_ns, request.input_tokens) = std::pair{end_ns, mark.value};
    if (mark.name == name::prefill_start) raise(request.prefill_start_ns, start_ns);
    if (mark.name == name::prefill_end) raise(request.prefill_end_ns, end_ns);
    if (mark.name == name::kv_start) request.kv_start_ns = std::min(request.kv_start_ns, start_ns);
    if (mark.name == name::kv_end) raise(request.kv_end_ns, end_ns);
    request.preempted |= mark.name == name::preempted;
    request.finished |= mark.name == name::finished;
    if (mark.name != name::tokens || mark.value < 1) return;
    if (request.output_tokens == 0) {
      request.first_token_ns = end_ns;
    } else {
      gaps_.push_back(from_ns(end_ns - request.last_token_ns));
    }
    // Speculation gives several tokens at once.
    gaps_.insert(gaps_.end(), std::min(mark.value - 1, serving::max_drafts), Seconds{0});
    request.last_token_ns = end_ns;
    request.output_tokens += mark.value;
  }

  void add_times(ServingResult::Measured& measured) {
    const auto between = [&](std::int64_t Timeline::*from, std::int64_t Timeline::*to) {
      std::vector<Seconds> times;
      times.reserve(requests_.size());
      for (const auto& entry : requests_)
        times.push_back(from_ns(entry.second.*to - entry.second.*from));
      return time_statistics(std::move(times));
    };
    measured.kv_transfer = between(&Timeline::kv_start_ns, &Timeline::kv_end_ns);
    // A prefill rank with nothing to send may end last, and then nothing has waited for it.
    for (auto& [id, each] : requests_) {
      each.prefill_end_ns = std::min(each.prefill_end_ns, each.kv_end_ns);
      each.prefill_start_ns = std::min(each.prefill_start_ns, each.prefill_end_ns);
    }
    measured.ttft = between(&Timeline::arrival_ns, &Timeline::first_token_ns);
    measured.queue = between(&Timeline::arrival_ns, &Timeline::prefill_start_ns);
    measured.prefill = between(&Timeline::prefill_start_ns, &Timeline::prefill_end_ns);
    measured.transfer = between(&Timeline::prefill_end_ns, &Timeline::kv_end_ns);
    measured.decode_start = between(&Timeline::kv_end_ns, &Timeline::first_token_ns);
    if (!gaps_.empty()) measured.itl = time_statistics(std::move(gaps_));
  }

  void add_rates(ServingResult::Measured& measured) const {
    std::int64_t first_ns = INT64_MAX, last_ns = INT64_MIN, inside_slo = 0;
    for (const auto& entry : requests_) {
      first_ns = std::min(first_ns, entry.second.arrival_ns);
      last_ns = std::max(last_ns, entry.second.last_token_ns);
    }
    measured.duration = from_ns(std::max<std::int64_t>(last_ns - first_ns, 1));
    const auto rate = [&](std::int64_t tokens) {
      return static_cast<double>(tokens) / measured.duration.count();
    };
    for (const auto& [id, each] : requests_) {
      ++measured.finished;
      measured.preempted += each.preempted;
      measured.input_tokens_per_s += rate(each.input_tokens);
      measured.output_tokens_per_s += rate(each.output_tokens);
      if (!each.preempted) measured.inference_goodput_tokens_per_s += rate(each.output_tokens);
      const Seconds itl = from_ns(each.last_token_ns - each.first_token_ns) /
                          std::max<std::int64_t>(each.output_tokens - 1, 1);
      inside_slo += from_ns(each.first_token_ns - each.arrival_ns).count() <=
                        slo_ttft_s_.value_or(INFINITY) &&
                    itl.count() <= slo_itl_s_.value_or(INFINITY);
    }
    // Of a run that was cut short, the slowest requests are the ones that are missing.
    if ((slo_ttft_s_ || slo_itl_s_) && measured.finished == result_.requests) {
      measured.slo_share = static_cast<double>(inside_slo) / static_cast<double>(result_.requests);
    }
  }

  void add_goodput(ServingResult::Measured& measured, const Report& report) const {
    const auto is_known = [&](const CollectiveRow& row) {
      return row.phase != result_.phase || row.fabric_bytes_mean;
    };
    if (!std::ranges::all_of(report.collectives, is_known)) return;
    Bytes all{0}, kv{0};
    for (const TrafficMatrix& matrix : report.traffic) {
      if (matrix.phase != result_.phase) continue;
      const auto bytes = std::accumulate(matrix.sent.begin(), matrix.sent.end(), std::uint64_t{0});
      all.count += bytes;
      if (matrix.collective == "kv-transfer") kv.count += bytes;
    }
    measured.fabric_goodput_gbytes_per_s = algbw_gbytes_per_s(all, measured.duration);
    measured.kv_goodput_gbytes_per_s = algbw_gbytes_per_s(kv, measured.duration);
  }

  ServingResult result_;
  std::optional<double> slo_ttft_s_, slo_itl_s_;
  std::map<std::int64_t, Timeline> requests_;
  std::vector<Seconds> gaps_;
};

}  // namespace

std::unique_ptr<PhaseSums> make_serving_sums(const nlohmann::json& settings) {
  return std::make_unique<ServingSums>(settings);
}

}  // namespace fabscope
