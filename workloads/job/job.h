#pragma once

#include <set>

#include "workloads/builtin/workload.h"

namespace fabscope {

inline constexpr int max_tcp_sockets = 16;

/// Workloads that run one after the other, and the settings that hold for all of them.
struct Job {
  /// `workload` is a built-in name or a TOML file, whose values the flags override. Throws
  /// InputError for anything that can be known to be wrong before a rank starts.
  Job(const std::string& workload, const Options& flags, int ranks, RunReader read_run = nullptr);

  /// Throws InputError if a workload cannot run with the ranks on these hosts.
  void require_placement(std::span<const int> hosts) const;
  /// Throws InputError unless the transport of that name can carry it.
  void require_transport(std::string_view name) const;
  Task run(Rank& rank) const;
  [[nodiscard]] std::string describe() const;

  std::vector<std::unique_ptr<Workload>> workloads;
  std::string backend;
  std::string nccl_asked_by = "--backend nccl";  ///< If `backend` is nccl.
  std::string transport;
  std::string record;
  std::optional<std::int64_t> queue_pairs;
  std::optional<std::string> uet_service;
  bool shares_gpus = false;
  std::set<std::string> required;
  std::optional<Seconds> ptp_error;
  std::optional<BitRate> line_rate;
  std::optional<Seconds> timeout;

 private:
  void take_nccl(const Options& options, const std::string& key, const std::string& what);
};

/// A JSON array with each workload's settings, for the trace.
std::string describe(const std::vector<const Workload*>& workloads,
                     const std::optional<std::string>& uet_service = {});

}  // namespace fabscope
