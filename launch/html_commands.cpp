#include "launch/commands.h"

namespace fabscope {

std::vector<CommandSpec> html_commands() { return {}; }

}  // namespace fabscope
