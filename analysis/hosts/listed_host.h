#pragma once

#include <optional>
#include <string>

namespace fabscope {

/// A line of a host file.
struct ListedHost {
  std::string name;
  std::optional<int> slots;
  std::string port{}, user{};  ///< For ssh, if the line gives them.
};

}  // namespace fabscope
