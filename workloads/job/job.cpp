#include "workloads/job/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "workloads/input/json_text.h"
#include "workloads/input/text.h"
#include "workloads/job/job_file.h"
#include "workloads/job/registry.h"

namespace fabscope::option {
// clang-format off
constexpr Option<std::string> backend{"backend", "What runs the collectives", {.fallback = "auto",
    .choices = "auto, nccl, host"}};
constexpr Option<std::string> memory{"memory",
    "Use the host backend, with its buffers in this memory", {.choices = "auto, host, gpu"}};
constexpr Option<std::string> transport{"transport", "What carries the data", {.fallback = "auto",
    .choices = "auto, verbs, tcp, wrap, native"}};
constexpr Option<bool> cross_rails{"cross-rails",
    "Spines join the rails: test across them, and relay nothing"};
constexpr Option<std::int64_t> queue_pairs{"queue-pairs",
    "For each connection. On TCP they are sockets, at most 16", {.min = 1, .max = 256}};
constexpr Option<std::string> record{"record", "Record transfers too, or just operations",
    {.fallback = "all", .choices = "all, operations"}};
constexpr Option<bool> share_gpus{"share-gpus",
    "Let ranks share GPUs, each as if on a host of its own"};
constexpr Option<std::string> require{"require", "Fail without any of these",
    {.choices = "hardware-timestamps, gpudirect, verbs", .placeholder = "LIST"}};
constexpr Option<Seconds> ptp{"ptp", "PTP keeps the hosts' wall clocks this close, such as 1us"};
constexpr Option<Seconds> timeout{
    "timeout",
    "Fail when no operation finishes for this long; 0 for never",
    {.otherwise = "over 10 minutes", .placeholder = "SECONDS", .short_flag = 'T'},
    [](std::string_view text) { return parse_time(text, true); }};
constexpr Option<int> ngpus{"ngpus", "Accepted for nccl-tests' sake: a rank has one GPU",
    {.fallback = "1", .short_flag = 'g'}};
constexpr Option<int> nthreads{"nthreads", "Likewise: a rank has one thread", {.fallback = "1",
    .short_flag = 't'}};
// clang-format on
}  // namespace fabscope::option

namespace fabscope {
namespace {

/// nccl-tests can drive several GPUs from one process; here each has a rank.
void refuse_several_gpus(const Options& options, int ranks) {
  const std::int64_t gpus = options[option::ngpus.within(1, 1024)];
  const std::int64_t threads = options[option::nthreads.within(1, 1024)];
  if (gpus * threads == 1) return;
  options.reject(gpus > 1 ? option::ngpus : option::nthreads,
                 fmt::format("a rank has one GPU. For the same run, leave out -g and -t and start "
                             "{0} ranks, {1} per host: fabscope run WORKLOAD --np {0} -- --map-by "
                             "ppr:{1}:node",
                             ranks * gpus * threads, gpus * threads));
}

std::set<std::string> parse_requirements(const std::string& list) {
  std::set<std::string> names;
  for (const std::string& item : split(list)) names.insert(option::require.parse(item));
  return names;
}

std::string see_help(const std::string& workload) {
  return fmt::format("; `fabscope run {} --help` lists what does", workload);
}

/// Ten minutes, and twice what the largest operation could take.
Seconds default_timeout(const Job& job) {
  constexpr BitRate slowest_usual_port{1e9};
  Bytes largest{0};
  for (const auto& workload : job.workloads) {
    largest.count = std::max(largest.count, workload->memory_per_rank().count);
  }
  return Seconds{600} + 2 * (largest / job.line_rate.value_or(slowest_usual_port));
}

}  // namespace

JobFile read_workload(const std::string& workload) {
  if (find_workload(workload)) return {{}, {{workload, workload, workload, {}}}};
  std::error_code ignored;
  if (std::filesystem::exists(workload, ignored) || workload.ends_with(".toml")) {
    return read_job_file(workload);
  }
  throw InputError{
      fmt::format("'{}' is neither a file nor a workload. Use a TOML file or one of: {}.", workload,
                  workload_names())};
}

const OptionSpecs& whole_job_options() {
  using namespace option;
  static const OptionSpecs specs{backend,     memory,      transport, line_rate, cross_rails,
                                 queue_pairs, uet_service, require,   ptp,       record,
                                 share_gpus,  timeout,     ngpus,     nthreads,  ranks_per_host,
                                 gpu,         nvlink_rate};
  return specs;
}

Job::Job(const std::string& workload, const Options& flags, Cluster hosts, RunReader read_run)
    : Job{workload, read_workload(workload), flags, std::move(hosts), read_run} {}

Job::Job(const std::string& workload, const JobFile& file, const Options& flags, Cluster hosts,
         RunReader read_run)
    : cluster{std::move(hosts)} {
  const Options whole = flags.over(file.defaults);
  refuse_several_gpus(whole, cluster.ranks());
  cluster.joins_rails = whole[option::cross_rails];
  transport = whole[option::transport];
  record = whole[option::record];
  queue_pairs = whole.given(option::queue_pairs);
  uet_service = whole.given(option::uet_service);
  if (uet_service && transport != "wrap" && transport != "native") {
    whole.reject(option::uet_service,
                 "UET takes its vendor's net plugin. Give --transport wrap, with NCCL_NET_PLUGIN.");
  }
  require_transport(transport);
  shares_gpus = whole[option::share_gpus];
  required = whole.get(option::require.name, parse_requirements).value_or(required);
  if (!required.empty() && transport != "auto" && transport != "verbs") {
    whole.reject(option::require,
                 fmt::format("{} takes the verbs transport, but this run has {}. Leave "
                             "out this, or --transport and --lab.",
                             *required.begin(), transport));
  }
  ptp_error = whole.given(option::ptp);
  if (ptp_error && *ptp_error < std::chrono::nanoseconds{1}) {
    whole.reject(option::ptp, "no two clocks agree exactly. Give PTP's worst offset, such as 1us.");
  }
  cluster.hardware.line_rate = line_rate = whole.given(option::line_rate);
  // A run takes the hosts that it finds, whatever its file describes.
  static_cast<void>(whole.given(option::ranks_per_host));
  static_cast<void>(whole.given(option::gpu));
  static_cast<void>(whole.given(option::nvlink_rate));
  timeout = whole.given(option::timeout);
  if (timeout == Seconds{0}) timeout.reset();

  OptionSpecs of_phases;
  for (const JobFile::Phase& phase : file.phases) {
    const WorkloadSpec* spec = find_workload(phase.workload);
    if (!spec) {
      throw InputError{fmt::format("{}: '{}' is not one of: {}.", phase.origin, phase.workload,
                                   workload_names())};
    }
    const Options options =
        flags.over(phase.options.over(file.defaults)).only(spec->options + whole_job_options());
    workloads.push_back(spec->make({phase.workload, phase.name, options, cluster, read_run}));
    phase.options.reject_unused(phase.workload, spec->options, see_help(phase.workload));
    of_phases = of_phases + spec->options;
  }
  has_default_timeout = !whole.has(option::timeout);
  if (has_default_timeout) timeout = default_timeout(*this);
  choose_backend(whole);
  if (find_workload(workload)) whole.reject_unused(workload, of_phases, see_help(workload));
  whole.reject_unused("any phase of " + workload, of_phases);
}

void Job::choose_backend(const Options& options) {
  backend = options[option::backend];
  const auto asked = options.given(option::memory);
  memory = asked.value_or(backend == "host" ? "host" : "auto");
  if (transport == "native" && backend == "host") {
    options.reject(option::transport, "native takes GPUs and NCCL. Leave out --backend host.");
  }
  const char* const wants_nccl = backend == "nccl"       ? "backend"
                                 : transport == "native" ? "transport"
                                                         : nullptr;
  const char* const wants_gpus = wants_nccl                       ? wants_nccl
                                 : memory == "gpu"                ? "memory"
                                 : required.contains("gpudirect") ? "require"
                                 : shares_gpus                    ? "share-gpus"
                                                                  : nullptr;
  if (wants_gpus && memory == "host") {
    options.reject(wants_gpus,
                   fmt::format("this takes GPU memory. Leave out {}.",
                               asked ? "--memory host" : "--backend host, or add --memory gpu"));
  }
  // Ranks that share GPUs are trying NCCL out, where there may be no NIC to reach their memory.
  const bool is_direct =
      asked || (!shares_gpus && std::ranges::all_of(workloads, &Workload::is_point_to_point));
  if (backend == "auto" && is_direct && !wants_nccl) backend = "host";
  if (!wants_gpus) return;
  gpus_asked_by = fmt::format("--{}{}", wants_gpus, backend == "nccl" ? " nccl" : "");
  memory = "gpu";
  if (backend == "auto") backend = "nccl";
}

void Job::require_transport(std::string_view name) const {
  if (name != "tcp" || queue_pairs <= max_tcp_sockets) return;
  throw InputError{fmt::format(
      "--queue-pairs: a TCP connection has at most {} sockets. Give fewer, or use verbs.",
      max_tcp_sockets)};
}

void Job::require_placement() const {
  for (const auto& workload : workloads) workload->require_placement(cluster.hosts());
}

Task Job::run(Rank& rank) const {
  for (const auto& workload : workloads) co_await workload->run(rank);
  co_await rank.barrier();  // No rank closes a connection that another still reads from.
}

std::string Job::describe() const {
  std::vector<const Workload*> all;
  all.reserve(workloads.size());
  for (const auto& workload : workloads) all.push_back(workload.get());
  return fabscope::describe(all, uet_service);
}

std::string describe(const std::vector<const Workload*>& workloads,
                     const std::optional<std::string>& uet_service) {
  auto all = nlohmann::ordered_json::array();
  for (const Workload* workload : workloads) {
    all.push_back(workload->describe());
    if (uet_service) all.back()["uet_service"] = *uet_service;
  }
  return json_text(all);
}

}  // namespace fabscope
