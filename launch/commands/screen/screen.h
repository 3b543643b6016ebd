#pragma once

#include "launch/commands/commands.h"

namespace fabscope {

/// `fabscope suite screen`.
int screen_command(const Arguments& arguments);
/// Those that it has beside `suite`'s.
std::vector<Flag> screen_flags();

}  // namespace fabscope
