#pragma once

#include <filesystem>

#include "plugin/os/descriptor.h"
#include "plugin/record/spool_format.h"

namespace fabscope::plugin {

/// The folder of the attempt that a traced process belongs to: the newest, unless that is over. The
/// rank and their number are the launcher's, or unknown.
std::filesystem::path choose_attempt(const std::filesystem::path& run_folder, int rank, int ranks);

/// This process's file among those of a run's ranks. Making it claims the rank, and what it lists
/// lets sealing name the peers of connections that are not our own transports'.
class Roll {
 public:
  /// Takes the first of `wanted` that is free, or else the lowest free rank from `spare` on.
  Roll(const std::filesystem::path& run_folder, std::initializer_list<int> wanted, int spare);

  [[nodiscard]] int rank() const { return rank_; }
  void add(const spool::RollEntry& entry) const;

 private:
  bool try_claim(const std::filesystem::path& run_folder, int rank);

  Descriptor file_;
  int rank_ = spool::unknown;
};

}  // namespace fabscope::plugin
