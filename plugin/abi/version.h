#pragma once

#include <fmt/format.h>

namespace fabscope::abi {

/// Like "2.28.9", from what ncclGetVersion gives.
inline std::string version_text(int version) {
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace fabscope::abi
