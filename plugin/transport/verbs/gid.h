#pragma once

#include "plugin/settings.h"
#include "plugin/transport/verbs/adapter.h"

namespace fabscope::plugin {

/// An entry of a port's GID table.
struct Gid {
  int index = 0;
  ibv_gid value{};
  std::string type;       ///< As sysfs has it, like "RoCE v2"; empty if unknown.
  std::string interface;  ///< Empty on InfiniBand.
};

/// On RoCE: the wished version, and in it the wished address family, then any routable address,
/// then a link-local one. Throws if the wish cannot be met, naming the variable.
Gid choose_gid(const Adapter& adapter, std::uint8_t port, const ibv_port_attr& attributes,
               const GidWish& wish);

}  // namespace fabscope::plugin
