#pragma once

#include <filesystem>

#include "launch/lab/fault_injector.h"
#include "launch/lab/telemetry.h"
#include "launch/process/child.h"

namespace fabscope::lab {

/// What `--lab`, `--ranks-per-host`, `--leaf-spine` and `--fault` ask for, checked.
struct Design {
  /// Empty without --lab. Throws InputError.
  static std::optional<Design> read(const Options& flags, const std::vector<std::string>& specs,
                                    int ranks);

  /// The job's options, with what the faults need of them.
  [[nodiscard]] Options complete(const Options& job) const;

  [[nodiscard]] bool has_idle_hosts() const { return std::ssize(job_ranks) < ranks; }

  int ranks;  ///< With those of idle hosts.
  int ranks_per_host;
  BitRate rate;
  std::optional<LeafSpine> shape;
  std::vector<std::string> specs;
  std::vector<Fault> faults;
  std::vector<int> job_ranks;
};

/// The lab for one run: built, broken on time, and watched.
class Experiment {
 public:
  explicit Experiment(Design design);

  /// What the emulator needs to know.
  [[nodiscard]] Command arguments() const;

  /// Once the traces are sealed, adds what the switches saw to the run's folder. Throws if a fault
  /// could not be brought about, or if traffic took a management port.
  void finish(const std::filesystem::path& out);
  /// After `finish`, of a job that ran to its end: the faults whose time or iteration never came.
  [[nodiscard]] std::vector<std::string> idle_faults() const;

 private:
  Design design_;
  Lab lab_;
  FaultInjector injector_;
  Telemetry telemetry_;
};

}  // namespace fabscope::lab
