#pragma once

#include "launch/screen/pair_launcher.h"

namespace fabscope::screen {

inline constexpr const char* healthy_file = "healthy-hosts";

std::string names_of(Pair pair, const Site& site);
std::string progress_line(const Trial& trial, const Site& site);
std::string text_report(const Screening& screening, const Site& site, const Standard& standard);
std::string json_report(const Screening& screening, const Site& site, const Standard& standard);
/// For mpirun's --hostfile.
std::string host_file_of_healthy(const Screening& screening, const Site& site);

}  // namespace fabscope::screen
