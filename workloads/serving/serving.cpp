#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "workloads/core/workload.h"
#include "workloads/serving/schema.h"
#include "workloads/serving/workers.h"

namespace fabscope {
namespace serving {
namespace {

using Json = nlohmann::ordered_json;

/// These two give sentences, each after a space.
std::string overload(const Service& service, std::optional<BitRate> line_rate) {
  const Settings& job = service.settings;
  const std::vector<Request>& requests = service.requests.list;
  const auto prefill = [&](int number) {
    return job.prefill_time(requests[number].input_tokens,
                            service.routes[number].cached_in_prefill);
  };
  // At best a request's steps are shared with a full batch of others like it.
  const auto decode = [&](int number) {
    const Request& request = requests[number];
    const std::int64_t held = request.input_tokens + request.output_tokens / 2;
    const std::int64_t batch = std::clamp<std::int64_t>(job.kv_capacity / held, 1, job.max_batch);
    return job.decode_time(batch, batch * held) * request.output_tokens /
           (batch * (job.drafts + 1));
  };
  std::string text;
  for (const bool prefills : {true, false}) {
    const auto& instances = prefills ? service.by_prefill : service.by_decode;
    Seconds busiest{0};
    for (const std::vector<int>& own : instances) {
      Seconds busy{0};
      for (const int number : own) busy += prefills ? prefill(number) : decode(number);
      busiest = std::max(busiest, busy);
    }
    const Seconds span = requests.back().arrival;
    if (requests.size() < 20 * instances.size() || busiest <= 1.2 * span) continue;
    text += fmt::format(
        " {} overloads {}: an instance has {} of compute for arrivals over {}, so its queue grows "
        "on "
        "any fabric. Lower --rate, or add instances.",
        service.phase, prefills ? "prefill" : "decode", to_text(busiest), to_text(span));
  }
  const int links = std::min(job.prefill.end(), job.decode.instances * job.decode.tp);
  const Seconds wire =
      line_rate ? Bytes{static_cast<std::uint64_t>(service.kv_bytes / links)} / *line_rate
                : Seconds{0};
  if (requests.size() < 20 || wire <= 1.2 * requests.back().arrival) return text;
  return text +
         fmt::format(
             " {} overloads the links: its caches take {} at line rate, for arrivals over {}.",
             service.phase, to_text(wire), to_text(requests.back().arrival));
}

std::string missed_slo(const Service& service) {
  const Settings& job = service.settings;
  if (!job.slo_ttft && !job.slo_itl) return "";
  std::int64_t missed = 0;
  for (std::size_t i = 0; const Request& request : service.requests.list) {
    const Seconds step = job.decode_time(1, request.input_tokens) / job.scale.factor;
    const Seconds prefill =
        job.prefill_time(request.input_tokens, service.routes[i++].cached_in_prefill) /
        job.scale.factor;
    missed += prefill + step > job.slo_ttft.value_or(Seconds{INFINITY}) ||
              (request.output_tokens > 1 &&
               step / (job.drafts + 1) > job.slo_itl.value_or(Seconds{INFINITY}));
  }
  std::string text;
  if (missed > 0) {
    text = fmt::format(
        " At full size, {} of the {} requests of {} miss the SLO by their own compute alone, on "
        "any fabric.",
        missed, service.requests.list.size(), service.phase);
  }
  return job.scale.factor < 1 ? text + " A scaled run has no share inside the SLO." : text;
}

class Serving final : public Workload {
 public:
  explicit Serving(const WorkloadInput& input)
      : service_{input.name, input.options, input.ranks},
        line_rate_{input.options.given(option::line_rate)} {}

  [[nodiscard]] bool is_point_to_point() const override { return true; }

  Task run(Rank& rank) const override {
    const Settings& settings = service_.settings;
    const bool prefills = rank.world().index < settings.prefill.end();
    const Pool& pool = prefills ? settings.prefill : settings.decode;
    std::vector<int> members(pool.tp);
    std::iota(members.begin(), members.end(),
              rank.world().index - (rank.world().index - pool.first) % pool.tp);
    const bool spans_hosts = std::ranges::any_of(
        members, [&](int member) { return rank.hosts()[member] != rank.hosts()[members[0]]; });
    const Allocation input = rank.allocate(service_.room(prefills));
    const Allocation output = rank.allocate(service_.room(prefills));
    Instance instance{input.buffer(), output.buffer(), service_.allreduces(prefills)};
    std::optional<KvLinks> links;
    {
      const Phase phase = rank.phase("setup", 0, PhaseKind::setup);
      // Times that were given already have what happens on NVLink.
      const bool is_derived =
          prefills ? settings.flops.has_value() : settings.weight_type.has_value();
      if (rank.is_outline() && !spans_hosts && !is_derived) instance.allreduces = 0;
      if (rank.is_outline()) instance.outlined = rank.group("instance", members);
      if (spans_hosts && instance.allreduces > 0 && !rank.is_outline())
        instance.tp = rank.group("tp", members);
      if (!prefills && settings.moe_layers > 0 && !rank.is_outline())
        instance.ep = rank.group("ep", members);
      links.emplace(rank, service_);
      for (const auto& [group, kind] :
           {std::pair{instance.tp, Collective::allreduce}, {instance.ep, Collective::alltoall}}) {
        if (!group) continue;
        rank.collective(
            *group, rank.stream("compute"),
            {kind, Datatype::uint8, input.buffer().slice(0, 0), output.buffer().slice(0, 0)});
      }
    }
    co_await rank.barrier();
    Task work = prefills ? prefill(rank, service_, *links, instance)
                         : decode(rank, service_, *links, instance);
    co_await work;
    co_await rank.barrier();
    const Phase phase = rank.phase("check", 0, PhaseKind::check);
    links->check();
    co_await rank.wait_for_all();
  }

  [[nodiscard]] Bytes memory_per_rank() const override {
    return {service_.pool_pages * service_.settings.page.count +
            2 * std::max(service_.room(true).count, service_.room(false).count)};
  }
  [[nodiscard]] std::optional<Bytes> gpu_memory() const override { return service_.gpu_memory(); }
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
             {"prefill_chunk_tokens", job.chunk},
             {"max_batch", job.max_batch},
             {"drafts", job.drafts},
             {setting::moe_layers, job.moe_layers},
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
    if (const std::string warning = overload(service_, line_rate_) + missed_slo(service_);
        !warning.empty())
      all["warning"] = warning.substr(1);
    return all;
  }

 private:
  Service service_;
  std::optional<BitRate> line_rate_;
};

}  // namespace
}  // namespace serving

WorkloadSpecs serving_workloads() {
  return {{serving::workload,
           "Disaggregated inference: requests arrive at prefill and decode pools",
           serving::Settings::specs() + serving::request_options(), make<serving::Serving>}};
}

}  // namespace fabscope
