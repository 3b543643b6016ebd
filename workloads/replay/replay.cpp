#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "workloads/core/workload.h"
#include "workloads/model/model_options.h"
#include "workloads/replay/recorded_job.h"

namespace fabscope::option {

constexpr Option<std::string> trace{
    "trace", "A run's folder, or a trace of PyTorch's profiler", {.placeholder = "PATH"}};
constexpr auto passes = iters.meaning_here("Measured passes over the trace").by_default("1");

}  // namespace fabscope::option

namespace fabscope {
namespace {

RecordedJob read_job(const WorkloadInput& input) {
  auto job = input.options.get(option::trace.name, [&](const std::string& path) {
    if (!std::filesystem::is_directory(path)) return read_pytorch_trace(path, input.ranks);
    RecordedJob run = input.read_run(path);
    if (run.ranks == input.ranks) return run;
    throw InputError{fmt::format("{} ran on {} ranks. Use --np {}.", path, run.ranks, run.ranks)};
  });
  if (!job)
    input.options.reject(
        option::trace,
        "replay needs one. Give a fabscope run's folder, or a PyTorch profiler trace.");
  return std::move(*job);
}

class Replay final : public Workload {
 public:
  explicit Replay(const WorkloadInput& input)
      : name_{input.name},
        ranks_{input.ranks},
        repeats_{input.options, option::passes},
        scale_{input.options},
        job_{read_job(input)} {
    for (Script& script : job_.scripts) {
      for (Action& action : script.actions) resize(action, script);
    }
  }

  Task run(Rank& rank) const override {
    const int own = rank.world().index;
    Script script = job_.scripts[job_.strides.empty() ? own : 0];
    for (std::size_t i = 0; i < job_.strides.size(); ++i)
      script.groups[i].members = job_.strides[i].members(own);
    co_await perform(rank, script, repeats_, name_);
  }

  [[nodiscard]] Bytes memory_per_rank() const override {
    Bytes maximum{0};
    for (const Script& script : job_.scripts)
      maximum.count = std::max(maximum.count, script.memory().count);
    return maximum;
  }
  [[nodiscard]] std::optional<double> scale() const override { return scale_.factor; }

  /// Where all follow one script, rank 0 stands for all. That is not exact for a broadcast, or an
  /// AllReduce that does not divide, so a plan takes it only if it has to.
  [[nodiscard]] std::optional<Symmetry> symmetry(std::span<const int> hosts) const override {
    constexpr std::size_t max_actions = 1 << 20;
    const Script& script = job_.scripts.front();
    if (job_.strides.empty() ||
        hosts.size() * (script.actions.size() * repeats_.iterations + hosts.size() / 16) <=
            max_actions)
      return std::nullopt;
    return Symmetry{std::vector<int>(hosts.size()),
                    [this, &script](int rank, std::string_view name, int /*index*/) {
                      const auto group =
                          std::ranges::find(script.groups, name, &Script::NamedGroup::name);
                      return job_.strides[group - script.groups.begin()].members(rank);
                    }};
  }

  [[nodiscard]] nlohmann::ordered_json describe() const override {
    const auto& actions = job_.scripts.front().actions;
    const auto operations =
        std::ranges::count_if(actions, [](const Action& action) { return action.group >= 0; });
    nlohmann::ordered_json all{
        {"phase", name_},
        {"workload", "replay"},
        {"scale", scale_.factor * job_.scale},
        {"source", job_.source},
        {"recorded_ranks", job_.ranks > 0 ? nlohmann::ordered_json(job_.ranks) : nullptr},
        {"operations", operations},
        {"left_out", job_.left_out},
        {"warmup_iterations", repeats_.warmups},
        {"summary",
         fmt::format(
             "A {} trace{}, with {} operations on its first rank. Its gaps count as compute.",
             job_.source, job_.ranks > 0 ? fmt::format(" of a job on {} ranks", job_.ranks) : "",
             operations)}};
    std::vector<std::string> lost;
    lost.reserve(job_.left_out.size());
    for (const auto& [name, count] : job_.left_out)
      lost.push_back(fmt::format("{} x {:.40}", count, name));
    if (!lost.empty())
      all["warning"] =
          fmt::format("{} leaves out what it cannot run again: {}.", name_, fmt::join(lost, ", "));
    return all;
  }

 private:
  void resize(Action& action, const Script& script) const {
    const auto shrink = [&](Bytes& size, std::uint64_t unit) {
      size = scale_.of(static_cast<double>(size.count), unit);
    };
    if (auto* compute = std::get_if<Compute>(&action.work)) {
      compute->duration *= scale_.factor;
    } else if (auto* call = std::get_if<Action::Call>(&action.work)) {
      const auto& members = script.groups[action.group].members;
      const int ranks = !job_.strides.empty() ? job_.strides[action.group].size
                        : members.empty()     ? ranks_
                                              : static_cast<int>(members.size());
      shrink(call->size, size_unit(call->kind, call->datatype, ranks));
    } else {
      auto& messages = std::get<Action::Messages>(action.work);
      for (Action::Part& part : messages.sends) shrink(part.size, 1);
      for (Action::Part& part : messages.receives) shrink(part.size, 1);
    }
  }

  std::string name_;
  int ranks_;
  Repeats repeats_;
  Scale scale_;
  RecordedJob job_;
};

}  // namespace

WorkloadSpecs replay_workloads() {
  return {{"replay", "A recorded job's communication and gaps, again",
           OptionSpecs{option::trace, option::scale} + Repeats::specs(option::passes),
           make<Replay>}};
}

}  // namespace fabscope
