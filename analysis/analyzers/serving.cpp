#include <nlohmann/json.hpp>
#include <numeric>

#include "analysis/analyzers/analyzer.h"
#include "analysis/analyzers/common/formulas.h"
#include "workloads/serving/schema.h"

namespace fabscope {
namespace serving {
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

class ServingAnalyzer final : public Analyzer {
 public:
  explicit ServingAnalyzer(const nlohmann::json& settings)
      : phase_(settings.at("phase")),
        sent_(settings.at(setting::requests)),
        kv_bytes_(settings.at(setting::kv_bytes)),
        decode_gpus_{settings.value("decode_instances", 1.0) * settings.value("decode_tp", 1.0)},
        prefix_hit_rate_{number(settings.at(setting::prefix_hit_rate))},
        slo_ttft_s_{number(settings.at(setting::slo_ttft_s))},
        slo_itl_s_{number(settings.at(setting::slo_itl_s))},
        moe_layers_{number(settings.value(setting::moe_layers, nlohmann::json{}))},
        is_scaled_{settings.value("scale", 1.0) < 1} {}

  void add_rank(const RankInput& input) override {
    const trace::RankTrace& trace = input.trace;
    for (const trace::MarkRow& mark : trace.marks) {
      if (mark.phase == unknown || trace.phases[mark.phase].name != phase_) continue;
      if (mark.operation == unknown) {
        add(mark, mark.time_ns, mark.time_ns);
      } else if (const auto& timer = trace.operations[mark.operation]; timer.end_ns != unknown) {
        add(mark, timer.start_ns, timer.end_ns);
      }
    }
  }

  std::vector<Section> finish(const PhaseTimes& /*times*/, Report& report) override {
    std::erase_if(requests_, [](const auto& entry) {
      const Timeline& each = entry.second;
      return !each.finished || each.kv_start_ns == INT64_MAX ||
             std::min({each.arrival_ns, each.prefill_start_ns, each.prefill_end_ns, each.kv_end_ns,
                       each.first_token_ns}) == unknown;
    });
    if (!report.run.has_times()) requests_.clear();
    Section section{.phase = phase_,
                    .workload = workload,
                    .is_open_loop = true,
                    .headline = {"ttft_s", "itl_s", "output_tokens_per_s"},
                    .is_measured = report.run.is_measured() && !requests_.empty(),
                    .is_predicted = report.run.is_predicted && !requests_.empty()};
    for (const Figures& measured : {times(), rates(), goodput(report)}) {
      for (const Figure& figure : measured) section.figures.push_back(figure);
    }
    for (Figure& figure : section.figures)
      figure.value = requests_.empty() ? Value{} : figure.value;
    if (report.run.is_predicted && requests_.empty())
      section.notes.emplace_back(
          "There are too many tokens to predict times. Give fewer --requests.");
    section.figures.insert(section.figures.begin(),
                           {{"requests", "Requests", "", Value::count(sent_)},
                            {"kv_bytes", "KV cache to send", "B", Value::count(kv_bytes_)},
                            {"prefix_hit_rate", "Prefix hit rate", "%", prefix_hit_rate_}});
    return {section};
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

  /// Of the requests that finished, as all that follows.
  Figures times() {
    const auto between = [&](std::int64_t Timeline::*from, std::int64_t Timeline::*to) {
      std::vector<Seconds> times;
      times.reserve(requests_.size());
      for (const auto& entry : requests_)
        times.push_back(from_ns(entry.second.*to - entry.second.*from));
      return times.empty() ? Value{} : time_statistics(std::move(times));
    };
    const Value kv_transfer = between(&Timeline::kv_start_ns, &Timeline::kv_end_ns);
    // A prefill rank with nothing to send may end last, and then nothing has waited for it.
    for (auto& [id, each] : requests_) {
      each.prefill_end_ns = std::min(each.prefill_end_ns, each.kv_end_ns);
      each.prefill_start_ns = std::min(each.prefill_start_ns, each.prefill_end_ns);
    }
    return {{"ttft_s", "TTFT", "s", between(&Timeline::arrival_ns, &Timeline::first_token_ns)},
            {"ttft_queue_s", "TTFT: queue", "s",
             between(&Timeline::arrival_ns, &Timeline::prefill_start_ns)},
            {"ttft_prefill_s", "TTFT: prefill", "s",
             between(&Timeline::prefill_start_ns, &Timeline::prefill_end_ns)},
            {"ttft_transfer_s", "TTFT: transfer (TTFT_fabric)", "s",
             between(&Timeline::prefill_end_ns, &Timeline::kv_end_ns)},
            {"ttft_decode_start_s", "TTFT: decode start", "s",
             between(&Timeline::kv_end_ns, &Timeline::first_token_ns)},
            {"itl_s", "ITL", "s", gaps_.empty() ? Value{} : time_statistics(std::move(gaps_))},
            {"kv_transfer_s", "KV, first to last page", "s", kv_transfer}};
  }

  [[nodiscard]] Seconds duration() const {
    std::int64_t first_ns = INT64_MAX, last_ns = INT64_MIN;
    for (const auto& entry : requests_) {
      first_ns = std::min(first_ns, entry.second.arrival_ns);
      last_ns = std::max(last_ns, entry.second.last_token_ns);
    }
    return from_ns(last_ns > first_ns ? last_ns - first_ns : 1);
  }

  [[nodiscard]] Figures rates() const {
    std::int64_t preempted = 0, inside_slo = 0, input = 0, output = 0, unbroken_output = 0;
    for (const auto& [id, each] : requests_) {
      preempted += each.preempted;
      input += each.input_tokens;
      output += each.output_tokens;
      if (!each.preempted) unbroken_output += each.output_tokens;
      const Seconds itl = from_ns(each.last_token_ns - each.first_token_ns) /
                          std::max<std::int64_t>(each.output_tokens - 1, 1);
      inside_slo += from_ns(each.first_token_ns - each.arrival_ns).count() <=
                        slo_ttft_s_.value_or(INFINITY) &&
                    itl.count() <= slo_itl_s_.value_or(INFINITY);
    }
    // Of a run that was cut short, the slowest requests are the ones that are missing.
    const bool has_slo =
        (slo_ttft_s_ || slo_itl_s_) && std::ssize(requests_) == sent_ && !is_scaled_;
    const auto rate = [time = duration()](std::int64_t tokens) {
      return static_cast<double>(tokens) / time.count();
    };
    return {
        {"finished", "Finished", "", Value::count(std::ssize(requests_))},
        {"preempted", "Preempted on the way", "", Value::count(preempted)},
        {"duration_s", "Time", "s", duration()},
        {"input_tokens_per_s", "Input tokens per second", "", rate(input)},
        {"output_tokens_per_s", "Output tokens per second", "", rate(output)},
        {"tokens_per_s_per_gpu", "TPS_per_GPU, of decode", "tokens/s", rate(output) / decode_gpus_},
        {"inference_goodput_tokens_per_s", "Inference_Goodput", "tokens/s", rate(unbroken_output)},
        {"slo_share", "Inside the SLO", "%",
         has_slo ? static_cast<double>(inside_slo) / static_cast<double>(sent_) : Value{}}};
  }

  /// Of the experts' round trips in all layers of a decode step. Empty without expert parallelism.
  [[nodiscard]] std::optional<Seconds> dispatch_time(const Report& report) const {
    std::map<std::string, std::pair<Seconds, double>> sums;
    for (const CollectiveRow& row : report.collectives) {
      if (row.phase != phase_ || !row.time ||
          (row.collective != "dispatch" && row.collective != "combine"))
        continue;
      sums[row.collective].first += row.iterations * row.time->mean;
      sums[row.collective].second += static_cast<double>(row.iterations);
    }
    Seconds layer{0};
    for (const auto& [name, sum] : sums) layer += sum.first / sum.second;
    return sums.empty() || !moe_layers_ ? std::nullopt : std::optional{*moe_layers_ * layer};
  }

  [[nodiscard]] Figures goodput(const Report& report) const {
    const auto is_known = [&](const CollectiveRow& row) {
      return row.phase != phase_ || row.fabric_bytes_mean;
    };
    Bytes all{0}, kv{0};
    for (const TrafficMatrix& matrix : report.traffic) {
      if (matrix.phase != phase_) continue;
      const auto bytes = std::accumulate(matrix.sent.begin(), matrix.sent.end(), std::uint64_t{0});
      all.count += bytes;
      if (matrix.collective == kv_operation) kv.count += bytes;
    }
    const bool are_known = report.run.is_measured() && report.complete &&
                           std::ranges::all_of(report.collectives, is_known);
    const auto rate = [&](Bytes bytes) {
      return are_known ? algbw_gbytes_per_s(bytes, duration()) : Value{};
    };
    return {{"itl_fabric_s", "ITL_fabric, a step's mean", "s", dispatch_time(report)},
            {"fabric_goodput_gbytes_per_s", "Fabric_Goodput, over all ranks", "GB/s", rate(all)},
            detail({"kv_goodput_gbytes_per_s", "Fabric_Goodput of KV alone", "GB/s", rate(kv)})};
  }

  std::string phase_;
  std::int64_t sent_, kv_bytes_;
  double decode_gpus_;
  std::optional<double> prefix_hit_rate_, slo_ttft_s_, slo_itl_s_, moe_layers_;
  bool is_scaled_;
  std::map<std::int64_t, Timeline> requests_;
  std::vector<Seconds> gaps_;
};

}  // namespace
}  // namespace serving

AnalyzerSpec serving_analyzer() {
  return analyzer_of<serving::ServingAnalyzer, serving::workload>();
}

}  // namespace fabscope
