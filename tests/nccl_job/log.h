// Says what the job does: in lines of JSON, and to a profiler that takes phase marks.
#pragma once

#include <cstdio>

#include "tests/nccl_job/scenarios.h"

namespace nccl_job {

class Log {
 public:
  /// Make it after the communicators, which is when NCCL has loaded its plugins.
  Log(const Options& options, int world_rank);

  void begin(const Run& run, int iteration) const;
  /// Writes a line for each operation, and ends the phase.
  void end(const Run& run, int iteration, const std::vector<Group>& groups);

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::unique_ptr<std::FILE, Close> file_;
  void (*begin_phase_)(const char*, long long) = nullptr;
  void (*end_phase_)() = nullptr;
};

}  // namespace nccl_job
