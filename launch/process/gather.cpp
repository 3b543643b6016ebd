#include "launch/process/gather.h"

#include <fmt/format.h>

#include <fstream>
#include <iostream>

#include "analysis/hosts/answers.h"
#include "analysis/trace/rank_trace.h"
#include "analysis/trace/run_folder.h"
#include "analysis/trace/seal.h"
#include "launch/process/archive.h"
#include "launch/process/mpirun.h"
#include "launch/process/scratch_folder.h"
#include "launch/process/subprocesses.h"
#include "plugin/os/host_name.h"
#include "workloads/job/job.h"

namespace fabscope::gather {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t hosts_at_once = 16;

Command sender_on(const std::string& host, const Request& request) {
  const Command sender{sibling_program("fabscope"), "gather", "--send",
                       fs::absolute(request.source)};
  Command words = request.for_launcher;
  if (!request.by_srun) {
    words.insert(words.end(), {"--host", host});
    return Mpirun{1, words}.command(sender);
  }
  words.insert(words.begin(), {"srun", "--nodes=1", "--ntasks=1", "--ntasks-per-node=1",
                               "--overlap", "--mpi=none", "--nodelist=" + host});
  words.insert(words.end(), sender.begin(), sender.end());
  return words;
}

/// Empty if the file is damaged.
std::optional<trace::RankTrace> heading_of(const fs::path& file) try {
  return trace::read_rank_trace(file, false);
} catch (const std::runtime_error&) {
  return std::nullopt;
}

}  // namespace

std::vector<Delivery> fetch_traces(const Request& request) {
  if (std::error_code error; !fs::create_directories(request.out, error) && error) {
    throw InputError{fmt::format("cannot create {}: {}. Choose another --out.",
                                 request.out.string(), error.message())};
  }
  const ScratchFolder streams{request.out};
  std::vector<Subprocess> subprocesses;
  std::vector<Delivery> deliveries;
  for (const ListedHost& host : request.hosts) {
    const fs::path stream = streams.path() / fmt::to_string(subprocesses.size());
    subprocesses.push_back({sender_on(host.name, request), stream, stream.string() + ".errors"});
    deliveries.push_back({host.name});
  }
  run_subprocesses(subprocesses, hosts_at_once, request.patience,
                   [&](std::size_t index, SubprocessEnd end) {
                     Delivery& delivery = deliveries[index];
                     try {
                       std::ifstream stream{subprocesses[index].output, std::ios::binary};
                       delivery.traces = unpack_archive(stream, request.out);
                     } catch (const std::runtime_error& error) {
                       delivery.problem = error.what();
                     }
                     if (end.status != 0 || end.fell_silent) {
                       delivery.problem = failure_of(subprocesses[index], end, request.patience);
                     }
                     fs::remove(subprocesses[index].output);
                   });
  return deliveries;
}

int send_traces(const fs::path& folder) try {
  std::vector<std::string> problems;
  std::map<int, fs::path> traces;
  if (trace::holds_run(folder)) {
    problems = trace::seal_all(folder, trace::Spools::of_this_host);
    traces = trace::find_rank_files(folder);
  }
  // Hosts may share the folder.
  std::erase_if(traces, [&](const auto& entry) {
    const auto heading = heading_of(entry.second);
    return heading && heading->text("host") != host_name();
  });
  write_archive(traces, std::cout);
  for (const std::string& problem : problems) print_answer("failure", problem);
  return problems.empty() ? 0 : 1;
} catch (const std::exception& error) {
  print_answer("failure", error.what());
  throw;
}

std::optional<std::vector<int>> missing_ranks(const fs::path& folder) {
  if (!trace::holds_run(folder)) return std::nullopt;
  const auto files = trace::find_rank_files(folder);
  for (const auto& entry : files) {
    const auto heading = heading_of(entry.second);
    if (!heading) continue;
    std::vector<int> missing;
    for (int rank = 0; rank < std::min<std::int64_t>(heading->integer("ranks"), max_ranks);
         ++rank) {
      if (!files.contains(rank)) missing.push_back(rank);
    }
    return missing;
  }
  return std::nullopt;
}

}  // namespace fabscope::gather
