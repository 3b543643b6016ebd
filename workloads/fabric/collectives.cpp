// The workloads that repeat collectives for a time: tenants, failover and soak.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "workloads/core/collective.h"
#include "workloads/fabric/fabric.h"
#include "workloads/fabric/trials.h"

namespace fabscope {
namespace fabric {
namespace {

using namespace std::chrono_literals;

constexpr Bytes usual_collective{32 << 20};

/// The size is rounded down, so that each member's share is whole elements.
Load collectives(std::string_view label, std::vector<int> members, std::vector<Collective> kinds,
                 const Options& options, const std::string& size_key, Bytes usual) {
  const std::uint64_t unit = size_of(Datatype::float32) * members.size();
  const Bytes size{read_one_size(options, size_key, usual).count / unit * unit};
  if (size.count == 0) {
    options.reject(size_key, fmt::format("{} ranks need at least {} bytes.", members.size(), unit));
  }
  return {.kind = Load::Kind::collectives,
          .label = label,
          .members = std::move(members),
          .size = size,
          .collectives = std::move(kinds),
          .compute = options.time("compute").value_or(0s)};
}

class Tenants final : public FabricWorkload {
 public:
  Tenants(const std::string& workload, const WorkloadInput& input)
      : FabricWorkload{workload, input, {3s}},
        layout_{input.options.choice("tenants", {"interleaved", "halves", "shared"})
                    .value_or("interleaved")} {
    const Options& options = input.options;
    require_duration(options, "both tenants must run for the whole trial.");
    if (layout_ != "shared" && cluster_.ranks() < 4) {
      options.reject("tenants", "two tenants need 4 ranks, or --tenants shared.");
    }
    const std::string first =
        options.choice("first", {"allreduce", "allgather", "alltoall"}).value_or("allreduce");
    const std::string second =
        options.choice("second", {"allreduce", "allgather", "alltoall", "flows"}).value_or(first);
    trials_[0] = {collectives(mark::first_tenant, members(0), {*find_collective(first)}, options,
                              "size", usual_collective)};
    if (second == "flows") {
      const Pairs pairs = halves_of(cluster_, members(1));
      if (pairs.empty()) {
        options.reject("second", "its ranks are all on one host. Give --tenants interleaved.");
      }
      trials_[1] = flows(pairs, read_one_size(options, "second-size", Bytes{1 << 20}),
                         read_load(options, "load"), mark::second_tenant);
    } else {
      trials_[1] = {collectives(mark::second_tenant, members(1), {*find_collective(second)},
                                options, "second-size",
                                read_one_size(options, "size", usual_collective))};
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
  Endurance(const std::string& workload, const WorkloadInput& input)
      : FabricWorkload{workload, input, {workload == "soak" ? Seconds{1min} : 20s}} {
    const Options& options = input.options;
    require_duration(options, workload + " runs for a time.");
    const Seconds duration = *length_.duration;
    std::vector kinds{Collective::allreduce};
    if (workload == "soak") {
      kinds.push_back(Collective::alltoall);
      interval_ = read_span(options, "interval").value_or(std::min<Seconds>(duration / 20, 1min));
      if (*interval_ > duration / 4 || *interval_ < duration / 100'000) {
        options.reject("interval", "--duration must hold from 4 to 100,000 of these.");
      }
    } else {
      fail_at_ = read_span(options, "fail-at").value_or(duration / 2);
      if (*fail_at_ >= duration)
        options.reject("fail-at", "the run has ended by then. Raise --duration.");
      fail_window_ = read_span(options, "fail-window").value_or(duration - *fail_at_);
    }
    loads_ = {collectives(mark::job, first_ranks(cluster_.ranks()), kinds, options, "size",
                          usual_collective)};
    size_up(loads_);
  }

  Task run(Rank& rank) const override { return run_trial(rank, name_, loads_); }

 private:
  void add_settings(nlohmann::ordered_json& settings) const override {
    settings["compute_s"] = loads_.front().compute.count();
    if (interval_) settings["interval_s"] = interval_->count();
    if (fail_at_) settings["fail_at_s"] = fail_at_->count();
    if (fail_window_) settings["fail_window_s"] = fail_window_->count();
  }

  std::optional<Seconds> interval_, fail_at_, fail_window_;
  Loads loads_;
};

}  // namespace
}  // namespace fabric

std::unique_ptr<Workload> make_tenants(const std::string& workload, const WorkloadInput& input) {
  return std::make_unique<fabric::Tenants>(workload, input);
}

std::unique_ptr<Workload> make_endurance(const std::string& workload, const WorkloadInput& input) {
  return std::make_unique<fabric::Endurance>(workload, input);
}

}  // namespace fabscope
