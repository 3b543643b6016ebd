// The NCCL releases whose kernel the double can play, as `ncclGetVersion` numbers them.
#pragma once

#include <cstdlib>
#include <string>

namespace fabscope::cuda_double {

/// 2.31 is left out because its layouts have not been seen.
constexpr bool plays_kernel_of(int version) {
  const int series = version / 100;
  return (series >= 2'26 && series <= 2'30) || series == 2'32;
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
