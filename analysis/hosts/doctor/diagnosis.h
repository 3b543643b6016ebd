// What the doctor makes of the hosts' facts.
#pragma once

#include <set>

#include "analysis/hosts/doctor/facts.h"

namespace fabscope::doctor {

enum class Severity { warning, error };

/// The parts that do not apply are empty. So is the host, if it cannot be told which is wrong.
struct Place {
  std::string host;
  std::string device;
  std::optional<int> port;
  std::string interface;

  bool operator==(const Place&) const = default;
};

struct Finding {
  std::string check;
  Place place;
  Severity severity;
  std::string cause;  ///< A fixed word, for programs.
  std::string evidence;
  std::string fix;
};

struct Unchecked {
  std::string check;
  Place place;
  std::string reason;
};

struct Diagnosis {
  std::vector<Finding> findings;  ///< Errors first.
  std::vector<Unchecked> unchecked;
  /// The checks that were made in full wherever they apply, and found nothing.
  std::set<std::string> passed;
};

Diagnosis diagnose(const std::vector<Host>& hosts);

}  // namespace fabscope::doctor
