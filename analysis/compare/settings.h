#pragma once

#include "analysis/report.h"

namespace fabscope::compare {

/// Each setting's values. A run has several where its NICs or phases differ in it.
using Settings = std::map<std::string, std::set<std::string>>;

/// Of a run of the emulator, or a traced one.
Settings settings_of(const Report& report);
Settings settings_of(const LoggedRun& run);

}  // namespace fabscope::compare
