// The NCCL releases whose kernel the double can play, as `ncclGetVersion` numbers them.
#pragma once

#include <cstdlib>
#include <string>

namespace fabscope::cuda_double {

inline constexpr int oldest_played = 2'26'00;
inline constexpr int newest_played = 2'30'99;

constexpr bool plays_kernel_of(int version) {
  return version >= oldest_played && version <= newest_played;
}

inline std::string version_text(int version) {
  return std::to_string(version / 10000) + "." + std::to_string(version / 100 % 100) + "." +
         std::to_string(version % 100);
}

/// The library under test: FABSCOPE_TEST_NCCL, or else the one that the build found.
inline std::string nccl_path() {
  const char* chosen = std::getenv("FABSCOPE_TEST_NCCL");
  return chosen && *chosen ? chosen : FABSCOPE_NCCL_LIBRARY;
}

}  // namespace fabscope::cuda_double
