#pragma once

#include <set>

#include "workloads/core/workload.h"
#include "workloads/job/job_file.h"

namespace fabscope {

inline constexpr int max_tcp_sockets = 16;

/// These cannot differ between phases.
const OptionSpecs& whole_job_options();
inline bool is_for_whole_job(std::string_view name) {
  return find_named(whole_job_options(), name) != nullptr;
}

/// A built-in name or a TOML file. Throws InputError.
JobFile read_workload(const std::string& workload);

/// Workloads that run one after the other, and the settings that hold for all of them.
struct Job {
  /// `workload` is a built-in name or a TOML file, whose values the flags override. Throws
  /// InputError for anything that can be known to be wrong before a rank starts. A launcher that
  /// does not know the hosts gives just the number of ranks.
  Job(const std::string& workload, const Options& flags, Cluster hosts,
      RunReader read_run = nullptr);
  /// The same, with what `read_workload` made of that name.
  Job(const std::string& workload, const JobFile& file, const Options& flags, Cluster hosts,
      RunReader read_run);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Throws InputError if a workload cannot run on the cluster, once that is the true one.
  void require_placement() const;
  /// Throws InputError unless the transport of that name can carry it.
  void require_transport(std::string_view name) const;
  Task run(Rank& rank) const;
  [[nodiscard]] std::string describe() const;

  Cluster cluster;
  std::vector<std::unique_ptr<Workload>> workloads;
  std::string backend;
  /// Of the host backend: host, gpu, or auto for the GPUs' if the NICs can reach it.
  std::string memory;
  std::string gpus_asked_by;  ///< The option without which the job could do without them.
  std::string transport;
  std::string record;
  std::optional<std::int64_t> queue_pairs;
  std::optional<std::string> uet_service;
  bool shares_gpus = false;
  std::set<std::string> required;
  std::optional<Seconds> ptp_error;
  std::optional<BitRate> line_rate;
  std::optional<Seconds> timeout;
  /// The default one counts only while no rank is at work, since one may rightly idle for hours.
  bool has_default_timeout = false;

 private:
  void choose_backend(const Options& options);
};

/// A JSON array with each workload's settings, for the trace.
std::string describe(const std::vector<const Workload*>& workloads,
                     const std::optional<std::string>& uet_service = {});

/// What this host can still give, within the process's control group.
Bytes available_host_memory();

/// How the refusal of `require_memory` begins.
inline constexpr std::string_view memory_refusal = "the buffers need";

/// Throws InputError unless `ranks` of the job fit in `available`. `where` is like "this host".
void require_memory(const Job& job, int ranks, Bytes available, const std::string& where);

}  // namespace fabscope
