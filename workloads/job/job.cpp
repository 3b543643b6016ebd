#include "workloads/job/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "workloads/builtin/registry.h"
#include "workloads/job/job_file.h"

namespace fabscope {
namespace {

JobFile resolve(const std::string& workload) {
  if (is_workload(workload)) return {{}, {{workload, workload, workload, {}}}};
  std::error_code ignored;
  if (std::filesystem::exists(workload, ignored) || workload.ends_with(".toml")) {
    return read_job_file(workload);
  }
  throw InputError{
      fmt::format("'{}' is neither a file nor a workload. Use a TOML file or one of: {}.", workload,
                  workload_names())};
}

/// nccl-tests can drive several GPUs from one process; here each has a rank.
void refuse_several_gpus(const Options& options, int ranks) {
  const std::int64_t gpus = options.integer("ngpus", 1, 1024).value_or(1);
  const std::int64_t threads = options.integer("nthreads", 1, 1024).value_or(1);
  if (gpus * threads == 1) return;
  options.reject(gpus > 1 ? "ngpus" : "nthreads",
                 fmt::format("a rank has one GPU. For the same run, leave out -g and -t and start "
                             "{0} ranks, {1} per host: fabscope run WORKLOAD --np {0} -- --map-by "
                             "ppr:{1}:node",
                             ranks * gpus * threads, gpus * threads));
}

}  // namespace

Job::Job(const std::string& workload, const Options& flags, int ranks) {
  const JobFile file = resolve(workload);
  const Options whole = flags.over(file.defaults);
  refuse_several_gpus(whole, ranks);
  backend = whole.choice("backend", {"auto", "nccl", "host"}).value_or("auto");
  transport = whole.choice("transport", {"auto", "verbs", "tcp"}).value_or("auto");
  line_rate = whole.get("line-rate", parse_rate);
  timeout = whole.get("timeout", [](const std::string& text) { return parse_time(text, true); });
  if (timeout == Seconds{0}) timeout.reset();

  for (const JobFile::Phase& phase : file.phases) {
    if (!is_workload(phase.workload)) {
      throw InputError{fmt::format("{}: '{}' is not one of: {}.", phase.origin, phase.workload,
                                   workload_names())};
    }
    const Options options = flags.over(phase.options.over(file.defaults));
    workloads.push_back(make_workload(phase.workload, {phase.name, options, ranks}));
    phase.options.reject_unused(phase.workload);
  }
  whole.reject_unused(is_workload(workload) ? workload : "any phase of " + workload);
}

void Job::require_placement(std::span<const int> hosts) const {
  for (const auto& workload : workloads) workload->require_placement(hosts);
}

Task Job::run(Rank& rank) const {
  for (const auto& workload : workloads) co_await workload->run(rank);
  co_await rank.barrier();  // No rank closes a connection that another still reads from.
}

Bytes Job::memory_per_rank() const {
  Bytes most{0};
  for (const auto& workload : workloads) {
    most.count = std::max(most.count, workload->memory_per_rank().count);
  }
  return most;
}

std::string Job::describe() const {
  auto all = nlohmann::ordered_json::array();
  for (const auto& workload : workloads) all.push_back(workload->describe());
  return all.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace fabscope
