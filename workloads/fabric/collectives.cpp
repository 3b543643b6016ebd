// The workloads that repeat collectives for a time: tenants, failover and soak.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "workloads/core/collective.h"
#include "workloads/core/workload.h"
#include "workloads/fabric/trials.h"

namespace fabscope::option {
// clang-format off
constexpr auto collective_size = size.meaning_here("The size of a collective").within(1, 0);
constexpr Option<std::string> tenants{"tenants", "Which ranks each tenant has",
    {.fallback = "interleaved", .choices = "interleaved, halves, shared"}};
constexpr Option<std::string> first{"first", "The first tenant's traffic", {.fallback = "allreduce",
    .choices = "allreduce, allgather, alltoall"}};
constexpr Option<std::string> second{"second", "The second tenant's traffic",
    {.otherwise = "as the first's", .choices = "allreduce, allgather, alltoall, flows"}};
constexpr Option<Bytes> second_size{"second-size", "Its size",
    {.otherwise = "as --size; 1M for flows", .min = 1}};
constexpr auto tenant_duration = duration.by_default("3s");
constexpr auto failover_duration = duration.by_default("20s");
constexpr auto soak_duration = duration.by_default("1min");
constexpr Option<Seconds> fail_at{"fail-at", "The link is healthy until then",
    {.otherwise = "half time", .min = 1e-6}};
constexpr Option<Seconds> fail_window{"fail-window", "And fails within this time from then",
    {.otherwise = "the rest", .min = 1e-6}};
// clang-format on
}  // namespace fabscope::option

namespace fabscope {
namespace fabric {
namespace {

using namespace std::chrono_literals;

/// The size is rounded down, so that each member's share is whole elements.
Load collectives(std::string_view label, std::vector<int> members, std::vector<Collective> kinds,
                 const Options& options, const Option<Bytes>& size_key) {
  const std::uint64_t unit = size_of(Datatype::float32) * members.size();
  const Bytes size{options[size_key].count / unit * unit};
  if (size.count == 0) {
    options.reject(size_key, fmt::format("{} ranks need at least {} bytes.", members.size(), unit));
  }
  return {.kind = Load::Kind::collectives,
          .label = label,
          .members = std::move(members),
          .size = size,
          .collectives = std::move(kinds),
          .compute = options[option::compute]};
}

class Tenants final : public FabricWorkload {
 public:
  explicit Tenants(const WorkloadInput& input)
      : FabricWorkload{input, {option::tenant_duration.default_value()}},
        layout_{input.options[option::tenants]} {
    const Options& options = input.options;
    if (layout_ != "shared" && cluster_.ranks() < 4) {
      options.reject(option::tenants, "two tenants need 4 ranks, or --tenants shared.");
    }
    const std::string first = options[option::first];
    const std::string second = options.given(option::second).value_or(first);
    trials_[0] = {collectives(mark::first_tenant, members(0), {*find_collective(first)}, options,
                              option::collective_size)};
    if (second == "flows") {
      const Pairs pairs = halves_of(cluster_, members(1));
      if (pairs.empty()) {
        options.reject(option::second,
                       "its ranks are all on one host. Give --tenants interleaved.");
      }
      trials_[1] =
          flows(pairs, options[option::second_size.by_default(option::message_size.fallback)],
                read_load(options, option::load), mark::second_tenant);
    } else {
      trials_[1] = {collectives(
          mark::second_tenant, members(1), {*find_collective(second)}, options,
          options.has(option::second_size) ? option::second_size : option::collective_size)};
    }
    trials_[2] = trials_[0];
    trials_[2].insert(trials_[2].end(), trials_[1].begin(), trials_[1].end());
    size_up(trials_[2]);
  }

  Task run(Rank& rank) const override {
    for (std::size_t i = 0; i < trials_.size(); ++i) {
      const std::string phase = name_ + std::string{tenant_trials[i]};
      co_await run_trial(rank, phase, trials_[i]);
    }
  }

 private:
  [[nodiscard]] std::int64_t trials() const override { return std::ssize(trials_); }

  [[nodiscard]] std::vector<int> members(int tenant) const {
    std::vector<int> ranks = first_ranks(cluster_.ranks());
    std::erase_if(ranks, [&](int rank) {
      return layout_ != "shared" &&
             (layout_ == "halves" ? 2 * rank / cluster_.ranks() : rank % 2) != tenant;
    });
    return ranks;
  }

  void add_settings(nlohmann::ordered_json& settings) const override {
    settings["tenants"] = layout_;
  }

  std::string layout_;
  std::array<Loads, tenant_trials.size()> trials_;
};

class Endurance final : public FabricWorkload {
 public:
  explicit Endurance(const WorkloadInput& input)
      : FabricWorkload{
            input,
            {(input.workload == "soak" ? option::soak_duration : option::failover_duration)
                 .default_value()}} {
    const Options& options = input.options;
    const Seconds duration = *length_.duration;
    std::vector kinds{Collective::allreduce};
    if (workload_ == "soak") {
      kinds.push_back(Collective::alltoall);
      interval_ = options.given(option::interval).value_or(std::min<Seconds>(duration / 20, 1min));
      if (*interval_ > duration / 4 || *interval_ < duration / 100'000) {
        options.reject(option::interval, "--duration must hold from 4 to 100,000 of these.");
      }
    } else {
      fail_at_ = options.given(option::fail_at).value_or(duration / 2);
      if (*fail_at_ >= duration)
        options.reject(option::fail_at, "the run has ended by then. Raise --duration.");
      fail_window_ = options.given(option::fail_window).value_or(duration - *fail_at_);
    }
    loads_ = {collectives(mark::job, first_ranks(cluster_.ranks()), kinds, options,
                          option::collective_size)};
    if (const auto rate = workload_ == "soak" ? read_load(options, option::load) : std::nullopt) {
      // What a NIC must send of an AllReduce and an AllToAll, however the host's ranks share them.
      const double hosts = cluster_.host_count() > 1 ? cluster_.host_count() : cluster_.ranks();
      const double sizes = (hosts - 1) / hosts * (1 + 2 * hosts / cluster_.ranks());
      loads_[0].period = sizes * (loads_[0].size / *rate);
    }
    size_up(loads_);
  }

  Task run(Rank& rank) const override { return run_trial(rank, name_, loads_); }

 private:
  void add_settings(nlohmann::ordered_json& settings) const override {
    settings[setting::compute_s] = loads_.front().compute.count();
    if (interval_) settings[setting::interval_s] = interval_->count();
    if (fail_at_) settings[setting::fail_at_s] = fail_at_->count();
    if (fail_window_) settings[setting::fail_window_s] = fail_window_->count();
  }

  std::optional<Seconds> interval_, fail_at_, fail_window_;
  Loads loads_;
};

}  // namespace
}  // namespace fabric

WorkloadSpecs timed_collective_workloads() {
  using namespace fabric;
  using namespace option;
  const OptionSpecs common = OptionSpecs{collective_size, compute} + FabricWorkload::specs();
  return {{"tenants", "Two jobs, each alone and then together",
           OptionSpecs{tenants, first, second, second_size, load.needing("--second flows"),
                       tenant_duration} +
               common,
           make<Tenants>},
          {"failover", "AllReduce, while you fail a link",
           OptionSpecs{failover_duration, fail_at, fail_window} + common, make<Endurance>},
          {"soak", "AllReduce and AllToAll in turn, for a long time",
           OptionSpecs{soak_duration,
                       load.meaning_here(
                           "Pace it so that each NIC sends at this rate, or share such as 80%"),
                       interval.or_else("a 20th of the duration, at most 1min")} +
               common,
           make<Endurance>}};
}

}  // namespace fabscope
