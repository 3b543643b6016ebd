#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>

#include "workloads/core/workload.h"
#include "workloads/serving/schema.h"
#include "workloads/serving/workers.h"

namespace fabscope {
namespace serving {
namespace {

using Json = nlohmann::ordered_json;

class Serving final : public Workload {
 public:
  explicit Serving(const WorkloadInput& input) : service_{input.name, input.options, input.ranks} {}

  [[nodiscard]] bool is_point_to_point() const override { return true; }

  Task run(Rank& rank) const override {
    const Settings& settings = service_.settings;
    const bool prefills = rank.world().index < settings.prefill.end();
    const Allocation input = rank.allocate(prefills ? Bytes{0} : service_.dispatch_room());
    const Allocation output = rank.allocate(prefills ? Bytes{0} : service_.dispatch_room());
    std::optional<Experts> experts;
    std::optional<KvLinks> links;
    {
      const Phase phase = rank.phase("setup", 0, PhaseKind::setup);
      if (!prefills && settings.moe_layers > 0 && !rank.is_outline()) {
        std::vector<int> members(settings.decode.tp);
        std::iota(
            members.begin(), members.end(),
            rank.world().index - (rank.world().index - settings.decode.first) % settings.decode.tp);
        experts = Experts{rank.group("ep", members), input.buffer(), output.buffer()};
      }
      links.emplace(rank, service_);
      if (experts) {
        rank.collective(experts->group, rank.stream("compute"),
                        {Collective::alltoall, Datatype::uint8, input.buffer().slice(0, 0),
                         output.buffer().slice(0, 0)});
      }
    }
    co_await rank.barrier();
    Task work =
        prefills ? prefill(rank, service_, *links) : decode(rank, service_, *links, experts);
    co_await work;
    co_await rank.barrier();
    const Phase phase = rank.phase("check", 0, PhaseKind::check);
    links->check();
    co_await rank.wait_for_all();
  }

  [[nodiscard]] Bytes memory_per_rank() const override {
    return {service_.pool_pages * service_.settings.page.count +
            2 * service_.dispatch_room().count};
  }
  [[nodiscard]] std::optional<double> scale() const override {
    return service_.settings.scale.factor;
  }

  [[nodiscard]] Json describe() const override {
    const Settings& job = service_.settings;
    const Requests& requests = service_.requests;
    std::int64_t input = 0, output = 0, cached = 0;
    for (std::size_t i = 0; i < requests.list.size(); ++i) {
      input += requests.list[i].input_tokens;
      output += requests.list[i].output_tokens;
      cached += service_.routes[i].cached_in_prefill;
    }
    const auto seconds = [](std::optional<Seconds> time) {
      return time ? Json(time->count()) : Json{};
    };
    Json all{{"phase", service_.phase},
             {"workload", workload},
             {"scale", job.scale.factor},
             {"model_type", job.model.type},
             {"prefill_instances", job.prefill.instances},
             {"prefill_tp", job.prefill.tp},
             {"decode_instances", job.decode.instances},
             {"decode_tp", job.decode.tp},
             {"dp_attention", job.dp_attention},
             {"arrivals", requests.source},
             {"seed", job.seed},
             {setting::requests, requests.list.size()},
             {"failed_rows", requests.failed},
             {"input_tokens", input},
             {"output_tokens", output},
             {"arrival_span_s", requests.list.back().arrival.count()},
             {setting::kv_bytes, service_.kv_bytes},
             {"page_bytes", job.page.count},
             {"router", job.is_round_robin ? "round-robin" : "kv-aware"},
             {"prefix_cache_tokens", job.prefix_cache},
             {setting::prefix_hit_rate,
              job.prefix_cache > 0 ? Json(static_cast<double>(cached) / static_cast<double>(input))
                                   : Json{}},
             {"max_batch", job.max_batch},
             {"drafts", job.drafts},
             {"moe_layers", job.moe_layers},
             {"prefill_token_time_s", job.prefill.token_time.count()},
             {"decode_step_time_s", job.step_time.count()},
             {"flops_per_s", job.flops ? Json(*job.flops) : Json{}},
             {setting::slo_ttft_s, seconds(job.slo_ttft)},
             {setting::slo_itl_s, seconds(job.slo_itl)}};
    all["summary"] = fmt::format(
        "{}P{}D with TP {} and {}{}. {} requests ({}) arrive over {}, with {} input and {} output "
        "tokens{}. Compute is {}. "
        "An open loop has no JCT ratio.",
        job.prefill.instances, job.decode.instances, job.prefill.tp, job.decode.tp,
        job.dp_attention ? ", DP attention" : "", requests.list.size(), requests.source,
        to_text(requests.list.back().arrival), input, output,
        requests.failed > 0 ? fmt::format("; {} rows without tokens are left out", requests.failed)
                            : "",
        job.flops ? fmt::format("derived at {:g} TFLOP/s", *job.flops / 1e12) : "as given");
    if (const Seconds busy = busiest_prefill(), span = requests.list.back().arrival;
        requests.list.size() >= 20 * service_.by_prefill.size() && busy > 1.2 * span) {
      all["warning"] = fmt::format(
          "{} overloads prefill: an instance has {} of compute for arrivals over {}, so its queue "
          "grows on any "
          "fabric. Lower --rate, or add instances.",
          service_.phase, to_text(busy), to_text(span));
    }
    return all;
  }

 private:
  [[nodiscard]] Seconds busiest_prefill() const {
    std::vector<Seconds> busy(service_.settings.prefill.instances);
    for (std::size_t i = 0; const Route& route : service_.routes) {
      busy[route.prefill] += service_.settings.prefill_time(
          service_.requests.list[i++].input_tokens, route.cached_in_prefill);
    }
    return std::ranges::max(busy);
  }

  Service service_;
};

}  // namespace
}  // namespace serving

WorkloadSpecs serving_workloads() {
  return {{serving::workload,
           "Disaggregated inference: requests arrive at prefill and decode pools",
           serving::Settings::specs() + serving::request_options(), make<serving::Serving>}};
}

}  // namespace fabscope
