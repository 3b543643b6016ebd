#pragma once

#include <cstddef>

#include "emulator/element.h"

namespace fabscope::cuda_double {

inline std::size_t element_bytes(Datatype type) {
  return with_element(type, [](auto element) { return sizeof element; });
}

}  // namespace fabscope::cuda_double
