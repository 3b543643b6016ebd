#include "workloads/job/described_job.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "workloads/input/text.h"

namespace fabscope {
namespace {

constexpr int usual_host = 8;

bool has_tensor_parallelism(const JobFile& file, const Options& flags) {
  return std::ranges::any_of(file.phases, [&](const JobFile::Phase& phase) {
    // As text, since reading a value would hide that its workload has no use for it.
    return std::ranges::any_of(flags.over(phase.options.over(file.defaults)).arguments(),
                               [](const std::string& word) {
                                 return word.find("-tp=") < word.find('=') && !word.ends_with("=1");
                               });
  });
}

/// NCCL's own variables, which a run from this shell would follow too.
Algorithms algorithms_allowed() {
  Options variables;
  if (const char* list = std::getenv("NCCL_ALGO")) variables.set("list", list, "NCCL_ALGO");
  Algorithms allowed = variables.get("list", Algorithms::parse).value_or(Algorithms{});
  if (const char* nvls = std::getenv("NCCL_NVLS_ENABLE"); nvls && trim(nvls) == "0") {
    allowed.remove(Algorithm::nvls);
    allowed.remove(Algorithm::nvls_tree);
  }
  return allowed;
}

}  // namespace

DescribedJob::DescribedJob(const std::string& workload, const Options& flags, const Place& place,
                           RunReader read_run) {
  const JobFile file = read_workload(workload);
  const std::optional<TopologyFile> topology{place.topology};
  const Options given = topology ? flags.over(topology->hosts()) : flags;
  const Options whole = given.over(file.defaults);

  // The lab has the hosts that its flag asks for.
  int per_host = (place.is_lab ? flags : whole).given(option::ranks_per_host).value_or(0);
  if (per_host == 0 && !place.is_lab && has_tensor_parallelism(file, given)) {
    per_host = usual_host;
    assumptions.emplace_back(
        "It assumes hosts of 8 GPUs, since the job has tensor parallelism. Give --ranks-per-host "
        "for others.");
  }
  per_host = std::clamp(per_host, 1, place.ranks);
  if (per_host > max_nvlink_domain) {
    whole.reject(option::ranks_per_host,
                 fmt::format("NVLink joins up to {} GPUs. Give that or fewer.", max_nvlink_domain));
  }
  job.emplace(workload, file, given, Cluster{place.ranks, per_host}, read_run);
  job->require_placement();

  Hardware& hardware = job->cluster.hardware;
  hardware = Hardware::without_nccl(job->line_rate, !place.is_lab && job->transport != "tcp");
  if (!place.is_lab) {
    gpu = whole.given(option::gpu).value_or(parse_gpu("h100"));
    hardware.nvlink_rate = whole.given(option::nvlink_rate).value_or(gpu->nvlink_rate);
    hardware.has_nvls = gpu->has_nvls;
    if (per_host > 1 && !whole.has(option::gpu) && !whole.has(option::nvlink_rate))
      assumptions.emplace_back("It assumes an H100's NVLink. Give --gpu or --nvlink-rate.");
  }
  // Workloads that drive the plugin themselves stand for jobs whose collectives are still NCCL's.
  const bool is_direct = std::ranges::all_of(job->workloads, &Workload::is_point_to_point);
  hardware.nccl_sends_messages = job->backend == "nccl" || (job->backend == "auto" && gpu);
  hardware.nccl_runs_collectives = hardware.nccl_sends_messages || (is_direct && gpu);
  hardware.algorithms = algorithms_allowed();
  if (!topology) return;
  scenario = topology->scenario({place.ranks, per_host, job->line_rate}, flags);
  if (!job->queue_pairs && scenario->queue_pairs.size() == 1)
    job->queue_pairs = scenario->queue_pairs.front();
  hardware.payload_share = scenario->packets.payload_share();
  job->cluster.has_pxn = scenario->topology.has_pxn;
}

}  // namespace fabscope
