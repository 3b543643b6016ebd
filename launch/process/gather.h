// Traces from the hosts' own disks into one folder here.
#pragma once

#include <filesystem>

#include "launch/process/child.h"
#include "launch/process/hosts.h"

namespace fabscope::gather {

struct Delivery {
  std::string host;
  int traces = 0;
  std::string problem{};  ///< Empty if there was none.
};

struct Request {
  std::filesystem::path source;  ///< On each host.
  std::filesystem::path out;
  std::vector<ListedHost> hosts;
  bool by_srun = false;  ///< Else by mpirun.
  Command for_launcher{};
  Seconds patience{120};
};

/// Goes on past hosts that fail, and removes nothing on any. Throws Interrupted.
std::vector<Delivery> fetch_traces(const Request& request);

/// A host's part: seals what it has recorded in `folder`, and writes its traces to standard output.
/// Returns the exit status.
int send_traces(const std::filesystem::path& folder);

/// The ranks of the run in `folder` that have no trace there. Empty if it has none at all.
std::optional<std::vector<int>> missing_ranks(const std::filesystem::path& folder);

}  // namespace fabscope::gather
