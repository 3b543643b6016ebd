#pragma once

#include <sys/utsname.h>

#include <string>

namespace fabscope {

inline std::string host_name() {
  utsname host{};
  ::uname(&host);
  return host.nodename;
}

}  // namespace fabscope
