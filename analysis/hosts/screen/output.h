#pragma once

#include <filesystem>

#include "analysis/hosts/listed_host.h"
#include "analysis/hosts/screen/screening.h"

namespace fabscope::screen {

struct Site {
  std::vector<ListedHost> hosts;
  /// The hosts are pretended, in the lab or on loopback.
  bool is_local = false;
  bool in_lab = false;
  int ranks_per_host = 1;
  std::filesystem::path out;
};

inline constexpr const char* healthy_file = "healthy-hosts";

std::string names_of(Pair pair, const Site& site);
std::string progress_line(const Trial& trial, const Site& site);
std::string text_report(const Screening& screening, const Site& site, const Standard& standard);
std::string json_report(const Screening& screening, const Site& site, const Standard& standard);
/// For mpirun's --hostfile.
std::string host_file_of_healthy(const Screening& screening, const Site& site);

}  // namespace fabscope::screen
