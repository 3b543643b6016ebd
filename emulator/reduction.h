// The arithmetic of a reduction, for host code and CUDA kernels alike.
#pragma once

#include "emulator/element.h"

namespace fabscope {

/// Also for vectors of floats. Signed integers wrap, as in NCCL. An average is summed.
template <Reduction Op, typename Value>
FABSCOPE_ANYWHERE void reduce_into(Value& total, const Value& other) {
  if constexpr (Op == Reduction::max) {
    total = other > total ? other : total;
  } else if constexpr (Op == Reduction::min) {
    total = other < total ? other : total;
  } else if constexpr (std::is_integral_v<Value>) {
    const auto a = static_cast<std::make_unsigned_t<Value>>(total);
    const auto b = static_cast<std::make_unsigned_t<Value>>(other);
    total = static_cast<Value>(Op == Reduction::prod ? a * b : a + b);
  } else if constexpr (Op == Reduction::prod) {
    total *= other;
  } else {
    total += other;
  }
}

template <typename T>
FABSCOPE_ANYWHERE T average_of(T sum, int ranks) {
  using Number = std::common_type_t<Wide<T>, int>;
  return narrow<T>(static_cast<Wide<T>>(widen(sum) / static_cast<Number>(ranks)));
}

}  // namespace fabscope
