#pragma once

#include "tests/system/fixture.h"
#include "workloads/job/job.h"

namespace fabscope::testing {

/// A job is given as on the command line, such as "training --np 4 --model DENSE". DENSE and MOE
/// stand for the small models, and SCRATCH for the test's folder.
class Jobs : public Programs {
 protected:
  Jobs();

  [[nodiscard]] Command arguments(const std::string& line) const;
  [[nodiscard]] Job job(const std::string& line) const;
  [[nodiscard]] std::string refused(const std::string& line) const;
  /// The JSON of `fabscope plan`.
  [[nodiscard]] Json planned(const std::string& line) const;
  /// The JSON of a run in the planner's virtual time, with every rank and nothing left out. Throws
  /// if it deadlocks, or a message lacks its other end.
  [[nodiscard]] Json simulated(const std::string& line) const;

  /// The entry of `traffic`; null if there is none.
  static Json traffic(const Json& report, const std::string& collective, const std::string& group);
  /// By collective and group, without those that moved nothing.
  static std::map<std::string, Json> all_traffic(const Json& report);
};

}  // namespace fabscope::testing
