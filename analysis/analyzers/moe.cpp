#include <nlohmann/json.hpp>

#include "analysis/analyzers/analyzer.h"
#include "analysis/analyzers/common/formulas.h"
#include "workloads/moe/schema.h"

namespace fabscope {
namespace moe {
namespace {

class MoeAnalyzer final : public Analyzer {
 public:
  explicit MoeAnalyzer(nlohmann::json settings) : settings_(std::move(settings)) {}

  void add_rank(const RankInput& input) override {
    for (const char* name : {dispatch, combine}) {
      std::vector<Seconds> times;
      for (const std::int64_t id : input.operations) {
        const trace::OperationRow& operation = input.trace.operations[id];
        if (operation.kind == name) times.push_back(from_ns(operation.end_ns - operation.start_ns));
      }
      // After a missing rank, the places would no longer be ranks.
      Value::ByRank& p99s = p99_by_rank_s_[name];
      if (times.empty() || std::ssize(p99s) != input.rank) continue;
      p99s.push_back(time_statistics(std::move(times)).p99.count());
    }
  }

  std::vector<Section> finish(const PhaseTimes& /*times*/, Report& report) override {
    const auto number = [&](const char* key) { return settings_.at(key).get<double>(); };
    Section section{
        .phase = settings_.at("phase"), .workload = workload, .shown_traffic = dispatch};
    section.figures = {
        {"ranks", "Ranks in a group", "", Value::count(settings_.at(setting::ranks))},
        {"t_dispatch_bytes", "T_dispatch, expected for each pair", "B",
         number(setting::t_dispatch_bytes)},
        {"t_egress_bytes", "T_egress, expected for each rank", "B",
         number(setting::t_egress_bytes)},
        {"expert_imbalance", "Busiest expert over the mean", "", number(setting::expert_imbalance)},
        {"rank_imbalance", "Busiest rank over the mean", "", number(setting::rank_imbalance)},
        {"hot_rank", "Busiest rank", "", Value::count(settings_.at(setting::hot_rank))},
        {"dropped_share", "Choices dropped", "%", number(setting::dropped_share)}};
    section.tables = {{"",
                       {row_of(dispatch, number(setting::dispatch_payload_bytes), report),
                        row_of(combine, number(setting::combine_payload_bytes), report)}}};
    section.is_measured = section.tables[0].rows[0].figures[0].value.times() != nullptr;
    return {section};
  }

 private:
  Section::Table::Row row_of(const char* name, double payload_bytes, const Report& report) {
    Value latency, fabric_bytes, goodput;
    for (const CollectiveRow& row : report.collectives) {
      if (settings_.at("phase") != row.phase || row.collective != name) continue;
      latency = row.time;
      fabric_bytes = row.fabric_bytes_mean;
      // The payload is a mean over all layers.
      if (settings_.at(setting::layers) == row.iterations && row.time &&
          row.time->mean > Seconds{0})
        goodput = busbw_gbytes_per_s(Bytes{1}, payload_bytes, row.time->mean);
    }
    return {name,
            name,
            {{"latency_s", "a layer", "s", latency},
             detail({"p99_by_rank_s", "P99 of a layer", "s",
                     !report.run.is_measured() ? Value{} : p99_by_rank_s_[name]}),
             {"fabric_bytes_per_rank", "S_fabric", "B", fabric_bytes},
             {"payload_bytes_per_rank", "Payload", "B", payload_bytes},
             {"goodput_gbytes_per_s", "Goodput", "GB/s", goodput}}};
  }

  nlohmann::json settings_;
  std::map<std::string_view, Value::ByRank> p99_by_rank_s_;
};

}  // namespace
}  // namespace moe

AnalyzerSpec moe_analyzer() { return analyzer_of<moe::MoeAnalyzer, moe::workload>(); }

}  // namespace fabscope
