#pragma once

#include <filesystem>

#include "launch/process/child.h"
#include "workloads/input/options.h"

namespace fabscope {

/// How to start ranks under Open MPI.
class Mpirun {
 public:
  /// `extra` are the user's arguments for mpirun. Throws InputError if it is not installed.
  Mpirun(std::optional<std::int64_t> ranks, Command extra);

  /// Deals the ranks out host by host, or starts one on each if their number was not given. The
  /// user's own mapping wins.
  void spread_over_hosts();

  /// Whether every rank will be on this machine.
  [[nodiscard]] bool is_local() const;
  /// Whether the user has told mpirun how to bind.
  [[nodiscard]] bool binds() const;

  /// Runs `program` on every rank. NCCL_* and FABSCOPE_* variables go along to other hosts.
  [[nodiscard]] Ending run(const Command& program, Capture capture = Capture::answers) const;
  /// What `run` runs, for a caller that gives it a TMPDIR of its own.
  [[nodiscard]] Command command(const Command& program) const;

 private:
  [[nodiscard]] bool has_argument(std::initializer_list<std::string_view> names) const;

  std::string path_;
  std::optional<std::int64_t> ranks_;
  Command extra_;
};

/// `extra`, and what the options hostfile and host mean for mpirun. Throws InputError.
Command mpirun_arguments(const Options& options, Command extra);

/// Of the user's arguments for mpirun, those that say how to reach hosts rather than what to run.
Command settings_among(const Command& arguments);

/// A program that was built or installed beside this one.
std::filesystem::path sibling_program(const std::string& name);

}  // namespace fabscope
