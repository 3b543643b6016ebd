// How NCCL's variables name plugins.
#pragma once

#include <strings.h>

#include <string>

#include "plugin/driver_api.h"

namespace fabscope {

/// What NCCL loads if no variable names one.
inline constexpr const char* default_net_plugin = "libnccl-net.so";
inline constexpr const char* default_profiler_plugin = "libnccl-profiler.so";

/// Whether a value of NCCL_NET_PLUGIN or NCCL_PROFILER_PLUGIN names a plugin, and not ours.
inline bool names_another_plugin(const std::string& name) {
  return !name.empty() && ::strcasecmp(name.c_str(), "none") != 0 && name != "fabscope" &&
         !name.ends_with(plugin_file);
}

}  // namespace fabscope
