// One run of a suite: whether it can be made, how long it takes, and making it.
#pragma once

#include "analysis/suite/definition.h"
#include "launch/commands/commands.h"
#include "launch/commands/suite/outcome.h"

namespace fabscope::suite {

class Launcher {
 public:
  explicit Launcher(const Arguments& arguments);

  /// Unless the flags tell the line rate and transport, a short run finds them. Throws if it fails.
  void meet_fabric(int ranks, const std::filesystem::path& folder);

  /// The same without a run: what the flags do not tell is assumed, and it says so.
  void suppose_fabric(int ranks);

  /// Gives the user's workload options to the tests that have them. Throws InputError for one that
  /// none has.
  void apply_flags(Suite& suite) const;

  /// At the line rate. Throws InputError if it cannot run.
  [[nodiscard]] Seconds estimate(const Test& test, const Row& row) const;

  /// `fabscope run` into `folder`. Throws Interrupted.
  [[nodiscard]] Outcome run(const Test& test, const Row& row,
                            const std::filesystem::path& folder) const;

  /// All that a result depends on, beside the suite's file.
  [[nodiscard]] Json settings() const;
  [[nodiscard]] bool in_lab() const { return arguments_.own.has("lab"); }

 private:
  struct Prepared {
    Options options;
    Seconds estimate;
  };
  [[nodiscard]] Prepared prepare(const Test& test, const Row& row) const;
  [[nodiscard]] Outcome launch(const Test& test, int ranks, const Options& options,
                               const std::filesystem::path& folder) const;

  const Arguments& arguments_;
  Values flags_;                      ///< The job's.
  std::optional<BitRate> port_rate_;  ///< Unless a flag gives the line rate.
  std::optional<BitRate> speed_;      ///< For estimates.
  std::string transport_;
  int ranks_per_host_ = 1;
};

}  // namespace fabscope::suite
