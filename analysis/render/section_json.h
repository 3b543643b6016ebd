#pragma once

#include "analysis/render/json_values.h"
#include "analysis/result/section.h"

namespace fabscope {

Json json(const Section& section);

}  // namespace fabscope
