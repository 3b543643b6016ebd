#include <nlohmann/json.hpp>
#include <utility>

#include "analysis/analyzers/analyzer.h"
#include "analysis/analyzers/common/formulas.h"
#include "workloads/training/schema.h"

namespace fabscope {
namespace training {
namespace {

std::string_view dimension_of(std::string_view group) { return group.substr(0, group.find('-')); }

class TrainingAnalyzer final : public Analyzer {
 public:
  explicit TrainingAnalyzer(const nlohmann::json& settings)
      : phase_(settings.at("phase")),
        stages_(settings.at(setting::stages)),
        tokens_{settings.value("scale", 1.0)} {
    for (const char* key :
         {setting::replicas, setting::micro_batches, setting::micro_batch_size, setting::context})
      tokens_ *= settings.value(key, 1.0);
  }

  void add_rank(const RankInput& input) override {
    const auto& [rank, trace, operations, nic_stamps] = input;
    if (operations.empty()) return;
    ++ranks_;
    std::int64_t free_ns = trace.operations[operations.front()].start_ns;
    start_ns_ = std::min(start_ns_, free_ns);
    for (const std::int64_t id : operations) {
      const trace::OperationRow& operation = trace.operations[id];
      std::int64_t& end_ns = step_ends_ns_[trace.phases[operation.phase].iteration];
      end_ns = std::max(end_ns, operation.end_ns);
      if (operation.stream != compute_stream) continue;
      if (operation.after != trace::unknown) {
        const trace::OperationRow& awaited = trace.operations[operation.after];
        expose(awaited, std::min(awaited.end_ns, operation.start_ns) - free_ns);
      }
      expose(operation, operation.end_ns - operation.start_ns);
      free_ns = operation.end_ns;
    }
  }

  std::vector<Section> finish(const PhaseTimes& phase_times, Report& report) override {
    if (step_ends_ns_.empty()) return {};
    std::vector<Seconds> times;
    times.reserve(step_ends_ns_.size());
    for (std::int64_t last_ns = start_ns_; const auto& [step, end_ns] : step_ends_ns_) {
      times.push_back(from_ns(end_ns - std::exchange(last_ns, end_ns)));
    }
    const RunInfo run = report.run;
    const auto step_time =
        run.has_times() ? std::optional{time_statistics(std::move(times))} : std::nullopt;
    Section section{.phase = phase_,
                    .workload = workload,
                    .is_measured = run.is_measured(),
                    .is_predicted = run.is_predicted};
    const auto of_steps = [&](auto figure) {
      return step_time ? Value{figure(step_time->mean)} : Value{};
    };
    std::int64_t exposed_ns = 0;
    for (const auto& [name, time_ns] : exposed_ns_) exposed_ns += name == group::pp ? 0 : time_ns;
    section.figures = {
        {key::steps, "Steps", "", Value::count(std::ssize(step_ends_ns_))},
        {"step_time_s", "Step time", "s", run.is_measured() ? step_time : std::nullopt},
        {"predicted_step_time_s", "Predicted step time", "s",
         run.is_measured() ? Value{} : of_steps(std::identity{})},
        {"tokens_per_s", "Tokens per second", "",
         of_steps([&](Seconds step) { return tokens_ / step.count(); })},
        {"exposed_s", "Exposed communication in a step, outside pp", "s",
         of_steps([&](Seconds /*step*/) { return in_a_step(exposed_ns); })},
        {"pipeline_bubble", "Pipeline bubble", "%", stages_ == 1 ? 0 : phase_times.bubble(phase_)}};
    Section::Table& dimensions = section.tables.emplace_back(Section::Table{"dimensions"});
    for (const char* name : groups) add_dimension(dimensions, name, step_time, report);
    return {section};
  }

 private:
  /// Of the mean rank.
  [[nodiscard]] Seconds in_a_step(std::int64_t sum_ns) const {
    return from_ns(sum_ns) / (ranks_ * step_ends_ns_.size());
  }

  void expose(const trace::OperationRow& cause, std::int64_t time_ns) {
    if (cause.ranks > 0 && time_ns > 0)
      exposed_ns_[std::string{dimension_of(cause.group)}] += time_ns;
  }

  void add_dimension(Section::Table& table, const std::string& name,
                     const std::optional<TimeStatistics>& step_time, const Report& report) {
    int size = 0;
    double bytes = 0;
    Seconds time{0};
    for (const CollectiveRow& row : report.collectives) {
      if (row.phase != phase_ || dimension_of(row.group) != name) continue;
      size = std::max(size, row.ranks);
      // The stages' AllReduce at the end of a step is all waiting.
      if (!row.time || row.group == group::pp) continue;
      bytes += static_cast<double>(row.size.count * row.iterations) * row.algo_factor;
      time += row.time->mean * row.iterations;
    }
    if (size == 0) return;
    const Seconds exposed = in_a_step(exposed_ns_[name]);
    table.rows.push_back(
        {name,
         name == group::pp ? name + ", with its bubble" : name,
         {{"ranks", "Ranks", "", Value::count(size)},
          {"exposed_s", "Exposed in a step", "s", step_time ? exposed : Value{}},
          {"exposed_share", "Of a step", "%", step_time ? exposed / step_time->mean : Value{}},
          {"busbw_gbytes_per_s", "BusBW", "GB/s",
           time > Seconds{0} ? busbw_gbytes_per_s(Bytes{1}, bytes, time) : Value{}}}});
  }

  std::string phase_;
  int stages_;
  double tokens_;  ///< In a step.
  int ranks_ = 0;
  std::int64_t start_ns_ = INT64_MAX;
  std::map<std::int64_t, std::int64_t> step_ends_ns_;
  std::map<std::string, std::int64_t> exposed_ns_;
};

}  // namespace
}  // namespace training

AnalyzerSpec training_analyzer() {
  return analyzer_of<training::TrainingAnalyzer, training::workload>();
}

}  // namespace fabscope
