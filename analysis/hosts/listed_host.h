#pragma once

#include <optional>
#include <string>

namespace fabscope {

/// A line of a host file.
struct ListedHost {
  std::string name;
  std::optional<int> slots;
};

}  // namespace fabscope
