#pragma once

#include <string_view>

#include "analysis/hosts/doctor/diagnosis.h"

namespace fabscope::doctor {

std::string text_report(const std::vector<Host>& hosts, const Diagnosis& diagnosis);
/// Bytes that are not UTF-8 become U+FFFD.
std::string json_report(const std::vector<Host>& hosts, const Diagnosis& diagnosis);

/// A host's facts on one line, to be sent to another.
std::string serialize(const Host& host);
/// Throws if `line` did not come from `serialize`.
Host deserialize(std::string_view line);

inline const char* name_of(Severity severity) {
  return severity == Severity::error ? "error" : "warning";
}

}  // namespace fabscope::doctor
