// The folders in which processes record, seen from outside.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>

#include "plugin/os/descriptor.h"
#include "plugin/record/attempts.h"

namespace fabscope::trace {

std::set<std::filesystem::path> find_spools(const std::filesystem::path& run_folder);
/// Whether another host has touched it in the last seconds, as a live process does.
bool is_beating_elsewhere(const std::filesystem::path& spool);

/// Keeps other sealers out.
class SpoolLock {
 public:
  enum State { held, busy, unsupported };

  /// Throws std::system_error if the spool cannot be opened.
  explicit SpoolLock(const std::filesystem::path& spool);
  [[nodiscard]] State state() const { return state_; }

 private:
  Descriptor file_;
  State state_;
};

/// Also removes the rings that lie on local storage, and with the last spool the run's roll.
void remove_spool(const std::filesystem::path& spool);

/// What the ranks of a run have listed of themselves. It is read when it is first needed.
class Rolls {
 public:
  explicit Rolls(std::filesystem::path run_folder) : run_folder_{std::move(run_folder)} {}

  /// `unknown` unless exactly one rank has listed it.
  int rank_of(const spool::RollEntry& entry);

 private:
  std::filesystem::path run_folder_;
  std::optional<std::map<std::pair<std::uint64_t, std::int64_t>, int>> ranks_;
};

}  // namespace fabscope::trace
