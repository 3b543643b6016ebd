// Network namespaces without names, and iproute2 inside them.
#pragma once

#include <string>

#include "plugin/os/descriptor.h"

namespace fabscope::lab {

/// Throws InputError.
[[noreturn]] void refuse(const std::string& cause);
[[noreturn]] void refuse_namespace();

/// The calling thread's.
Descriptor own_namespace();

/// Keeps the calling thread in another namespace.
class [[nodiscard]] Visit {
 public:
  explicit Visit(const Descriptor& target);
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

 private:
  Descriptor home_ = own_namespace();
};

/// One with nothing in it. The calling thread stays where it is.
Descriptor new_namespace();

/// By which other processes can open it.
std::string path_of(const Descriptor& handle);

/// Runs `ip` or `tc` on a batch of commands, and returns what it printed.
std::string configure(const Descriptor& where, const std::string& tool, const std::string& batch);

/// Sets net.ipv4's `name`, which is written with slashes. Returns whether the kernel took it.
bool set_ipv4(const Descriptor& where, const std::string& name, const std::string& value);

}  // namespace fabscope::lab
