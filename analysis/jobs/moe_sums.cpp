#include <nlohmann/json.hpp>

#include "analysis/jobs/job_sums.h"
#include "analysis/metrics/formulas.h"

namespace fabscope {
namespace {

class MoeSums final : public PhaseSums {
 public:
  explicit MoeSums(const nlohmann::json& settings)
      : result_{settings.at("phase"),
                settings.at("ep"),
                settings.at("t_dispatch_bytes"),
                settings.at("t_egress_bytes"),
                settings.at("expert_imbalance"),
                settings.at("rank_imbalance"),
                settings.at("hot_rank"),
                settings.at("dropped_share")},
        layers_(settings.at("layers")) {
    result_.dispatch.payload_bytes = settings.at("dispatch_payload_bytes").get<double>();
    result_.combine.payload_bytes = settings.at("combine_payload_bytes").get<double>();
  }

  void add_rank(int rank, const trace::RankTrace& trace,
                std::span<const std::int64_t> operations) override {
    for (const auto& [name, leg] : legs()) {
      std::vector<Seconds> times;
      for (const std::int64_t id : operations) {
        const trace::OperationRow& operation = trace.operations[id];
        if (operation.kind == name) times.push_back(from_ns(operation.end_ns - operation.start_ns));
      }
      // After a missing rank, the places would no longer be ranks.
      if (times.empty() || std::ssize(leg->p99_by_rank) != rank) continue;
      leg->p99_by_rank.push_back(time_statistics(std::move(times)).p99);
    }
  }

  void finish(const Sections& /*sections*/, Report& report) override {
    for (const auto& [name, leg] : legs()) {
      if (report.planned) leg->p99_by_rank.clear();
      for (const CollectiveRow& row : report.collectives) {
        if (row.phase != result_.phase || row.collective != name) continue;
        leg->latency = row.time;
        leg->fabric_bytes = row.fabric_bytes_mean;
        // The payload is a mean over all layers.
        if (row.iterations != layers_ || !row.time || row.time->mean <= Seconds{0}) continue;
        leg->goodput_gbytes_per_s =
            busbw_gbytes_per_s(Bytes{1}, *leg->payload_bytes, row.time->mean);
      }
    }
    report.results.moe.push_back(result_);
  }

 private:
  std::array<std::pair<std::string_view, MoeResult::Leg*>, 2> legs() {
    return {{{"dispatch", &result_.dispatch}, {"combine", &result_.combine}}};
  }

  MoeResult result_;
  std::int64_t layers_;
};

}  // namespace

std::unique_ptr<PhaseSums> make_moe_sums(const nlohmann::json& settings) {
  return std::make_unique<MoeSums>(settings);
}

}  // namespace fabscope
