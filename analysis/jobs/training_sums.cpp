#include <nlohmann/json.hpp>
#include <utility>

#include "analysis/jobs/job_sums.h"
#include "analysis/metrics/formulas.h"

namespace fabscope {
namespace {

/// A pipeline has several groups, whose names go on after a dash.
std::string_view dimension_of(std::string_view group) { return group.substr(0, group.find('-')); }

class TrainingSums final : public PhaseSums {
 public:
  explicit TrainingSums(const nlohmann::json& settings)
      : phase_(settings.at("phase")), stages_(settings.at("pp")) {}

  void add_rank(int /*rank*/, const trace::RankTrace& trace,
                std::span<const std::int64_t> operations) override {
    if (operations.empty()) return;
    ++ranks_;
    std::int64_t free_ns = trace.operations[operations.front()].start_ns;
    start_ns_ = std::min(start_ns_, free_ns);
    for (const std::int64_t id : operations) {
      const trace::OperationRow& operation = trace.operations[id];
      std::int64_t& end_ns = step_ends_ns_[trace.phases[operation.phase].iteration];
      end_ns = std::max(end_ns, operation.end_ns);
      if (operation.stream != "compute") continue;
      if (operation.after != trace::unknown) {
        const trace::OperationRow& awaited = trace.operations[operation.after];
        expose(awaited, std::min(awaited.end_ns, operation.start_ns) - free_ns);
      }
      expose(operation, operation.end_ns - operation.start_ns);
      free_ns = operation.end_ns;
    }
  }

  void finish(const Sections& sections, Report& report) override {
    if (step_ends_ns_.empty()) return;
    TrainingResult result{phase_, std::ssize(step_ends_ns_)};
    result.bubble = stages_ == 1 ? 0 : sections.bubble(phase_);
    if (!report.planned) {
      std::vector<Seconds> times;
      times.reserve(step_ends_ns_.size());
      for (std::int64_t last_ns = start_ns_; const auto& [step, end_ns] : step_ends_ns_) {
        times.push_back(from_ns(end_ns - std::exchange(last_ns, end_ns)));
      }
      result.step_time = time_statistics(std::move(times));
    }
    for (const char* name : {"tp", "cp", "ep", "pp", "dp", "edp"}) {
      if (auto found = dimension(name, report)) result.dimensions.push_back(std::move(*found));
    }
    report.results.training.push_back(std::move(result));
  }

 private:
  void expose(const trace::OperationRow& cause, std::int64_t time_ns) {
    if (cause.ranks > 0 && time_ns > 0)
      exposed_ns_[std::string{dimension_of(cause.group)}] += time_ns;
  }

  std::optional<TrainingResult::Dimension> dimension(const std::string& name,
                                                     const Report& report) {
    TrainingResult::Dimension result{name};
    double bytes = 0;
    Seconds time{0};
    for (const CollectiveRow& row : report.collectives) {
      if (row.phase != phase_ || dimension_of(row.group) != name) continue;
      result.ranks = std::max(result.ranks, row.ranks);
      // The stages' AllReduce at the end of a step is all waiting.
      if (!row.time || row.group == "pp") continue;
      bytes += static_cast<double>(row.size.count * row.iterations) * row.algo_factor;
      time += row.time->mean * row.iterations;
    }
    if (result.ranks == 0) return std::nullopt;
    if (report.planned) return result;
    result.exposed = from_ns(exposed_ns_[name]) / (ranks_ * step_ends_ns_.size());
    if (time > Seconds{0}) result.busbw_gbytes_per_s = busbw_gbytes_per_s(Bytes{1}, bytes, time);
    return result;
  }

  std::string phase_;
  int stages_;
  int ranks_ = 0;
  std::int64_t start_ns_ = INT64_MAX;
  std::map<std::int64_t, std::int64_t> step_ends_ns_;
  std::map<std::string, std::int64_t> exposed_ns_;
};

}  // namespace

std::unique_ptr<PhaseSums> make_training_sums(const nlohmann::json& settings) {
  return std::make_unique<TrainingSums>(settings);
}

}  // namespace fabscope
