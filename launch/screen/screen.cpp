#include "launch/screen/screen.h"

namespace fabscope {

int screen_command(const Arguments& /*arguments*/) {
  throw InputError{"this release has no screen."};
}

std::vector<Flag> screen_flags() { return {}; }

}  // namespace fabscope
