#include "launch/commands.h"

namespace fabscope {

std::vector<CommandSpec> cluster_commands() { return {}; }

}  // namespace fabscope
