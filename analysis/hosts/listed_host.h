#pragma once

#include <optional>
#include <string>

namespace fabscope {

/// A line of a host file.
struct ListedHost {
  [[nodiscard]] std::string line() const {
    return name + (slots ? " slots=" + std::to_string(*slots) : "") +
           (port.empty() ? "" : " port=" + port) + (user.empty() ? "" : " username=" + user) + "\n";
  }

  std::string name;
  std::optional<int> slots;
  std::string port{}, user{};  ///< For ssh, if the line gives them.
};

}  // namespace fabscope
