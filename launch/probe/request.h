// What `fabscope doctor` was asked for, which it passes on to `fabscope-probe`.
#pragma once

#include <filesystem>

#include "analysis/hosts/doctor/diagnosis.h"
#include "workloads/core/units.h"
#include "workloads/input/options.h"

namespace fabscope::doctor {

struct Request {
  /// From the options root, watch and fail-on. Throws InputError.
  Request(const Options& options, bool as_json);

  /// Diagnoses the hosts, prints the result, and returns the exit status.
  [[nodiscard]] int answer(const std::vector<Host>& hosts) const;

  std::filesystem::path root;
  Seconds watch;
  std::optional<Severity> fail_on;
  bool json;
};

}  // namespace fabscope::doctor
