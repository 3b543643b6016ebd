#pragma once

#include <string>
#include <vector>

#include "workloads/core/random.h"

namespace fabscope::fuzz {

/// One of `inputs` with a few changes, of the kinds that break text and binary formats.
std::string mutate(const std::vector<std::string>& inputs, Random& random);

}  // namespace fabscope::fuzz
