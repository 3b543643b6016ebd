// How one of a suite's runs ended, as its folder keeps it.
#pragma once

#include <filesystem>

#include "analysis/render/json_values.h"
#include "launch/process/child.h"

namespace fabscope::suite {

struct Outcome {
  /// Only a run that does not fit in memory is skipped. Any other refusal, such as of a port that
  /// has gone, is a failure.
  enum class Status : std::uint8_t { done, failed, skipped };

  /// Writes it into the run's folder.
  static Outcome keep(const std::filesystem::path& folder, const Command& command,
                      const Ending& ending, Seconds time);
  /// Of a run that has ended there before. One that failed to start deserves another try.
  static std::optional<Outcome> recall(const std::filesystem::path& folder);

  Status status;
  std::string reason;
  Seconds time;
  Json analysis{};           ///< Null if there is none.
  bool was_refused = false;  ///< It never started.
};

}  // namespace fabscope::suite
