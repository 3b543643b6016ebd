// A plain NCCL program for a profiler to record. It shares no code with the rest of the project.
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <stdexcept>

#include "tests/nccl_job/job.h"

namespace nccl_job {
namespace {

/// Only now, since MPI starts over this machine's loopback.
void enter_namespace(const std::string& list) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  std::istringstream paths{list};
  std::string path;
  for (int each = 0; each <= rank; ++each) std::getline(paths, path, ',');
  const std::string host = "host" + std::to_string(rank);
  if (::setns(::open(path.c_str(), O_RDONLY | O_CLOEXEC), CLONE_NEWNET) == 0 &&
      ::unshare(CLONE_NEWUTS) == 0 && ::sethostname(host.data(), host.size()) == 0)
    return;
  std::perror(path.c_str());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

int run(const Options& options) {
  if (!options.namespaces.empty()) enter_namespace(options.namespaces);
  // With its RAS thread running, NCCL 2.30 aborts a forked child in its exit handlers.
  if (std::ranges::count(options.runs, "fork", &Run::scenario) > 0) {
    ::setenv("NCCL_RAS_ENABLE", "0", 0);
  }
  Job job{options};
  for (const Run& run : options.runs) {
    for (const std::size_t bytes : options.sizes) job.run(run, bytes);
  }
  return job.all_is_right() ? options.exit_status : 1;
}

}  // namespace
}  // namespace nccl_job

int main(int argc, char** argv) {
  nccl_job::Options options;
  try {
    options = nccl_job::parse_options({argv + 1, argv + argc});
  } catch (const std::invalid_argument& error) {
    std::fprintf(stderr, "nccl job: %s\n\n%s", error.what(), nccl_job::usage);
    return 2;
  }
  MPI_Init(&argc, &argv);
  const int status = nccl_job::run(options);
  MPI_Finalize();
  return status;
}
