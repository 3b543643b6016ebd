#include "emulator/stolen_time.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>

namespace fabscope {

StolenTime StolenTime::now() {
  std::ifstream statistics{"/proc/stat"};
  StolenTime stolen{statistics};
  if (cpu_set_t allowed; ::sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    std::erase_if(stolen.ticks_,
                  [&](const auto& entry) { return !CPU_ISSET(entry.first, &allowed); });
  }
  return stolen;
}

StolenTime::StolenTime(std::istream& statistics) {
  constexpr int steal_column = 8;
  for (std::string line; std::getline(statistics, line) && line.starts_with("cpu");) {
    std::istringstream words{line};
    std::string cpu;
    std::int64_t ticks = 0;
    words >> cpu;
    for (int column = 0; column < steal_column; ++column) words >> ticks;
    if (words && cpu != "cpu") ticks_[std::stoi(cpu.substr(3))] = ticks;
  }
}

std::int64_t StolenTime::max_ns_since(const StolenTime& before) const {
  std::int64_t maximum = 0;
  for (const auto& [cpu, ticks] : before.ticks_) {
    if (ticks_.contains(cpu)) maximum = std::max(maximum, ticks_.at(cpu) - ticks);
  }
  return maximum * (1'000'000'000 / ::sysconf(_SC_CLK_TCK));
}

}  // namespace fabscope
