// The element types, for host code and CUDA kernels alike.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "workloads/core/anywhere.h"
#include "workloads/core/datatype.h"

namespace fabscope {

struct Half {
  std::uint16_t bits;
};
struct Bfloat16 {
  std::uint16_t bits;
};

/// Takes the low bytes if `To` is smaller.
template <typename To, typename From>
FABSCOPE_ANYWHERE To same_bits(From from) {
  static_assert(sizeof(To) <= sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

/// The type that arithmetic on a T is done in.
template <typename T>
using Wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;

template <typename T>
FABSCOPE_ANYWHERE Wide<T> widen(T value) {
  if constexpr (std::is_same_v<T, Bfloat16>) {
    return same_bits<float>(std::uint32_t{value.bits} << 16);
  } else if constexpr (std::is_same_v<T, Half>) {
    const std::uint32_t sign = std::uint32_t{value.bits & 0x8000U} << 16;
    const std::uint32_t rest = std::uint32_t{value.bits & 0x7fffU} << 13;
    // Scaling by the difference of the exponents' biases is also right for subnormals.
    const std::uint32_t magnitude =
        rest >= 0x0f80'0000U ? rest | 0x7f80'0000U
                             : same_bits<std::uint32_t>(same_bits<float>(rest) * 0x1p112F);
    return same_bits<float>(sign | magnitude);
  } else {
    return value;
  }
}

/// Rounds to the nearest value, and ties to even.
template <typename T>
FABSCOPE_ANYWHERE T narrow(Wide<T> value) {
  if constexpr (std::is_same_v<T, Bfloat16>) {
    const auto bits = same_bits<std::uint32_t>(value);
    const bool is_nan = (bits & 0x7fff'ffffU) > 0x7f80'0000U;
    return {static_cast<std::uint16_t>(is_nan ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (std::is_same_v<T, Half>) {
    const auto bits = same_bits<std::uint32_t>(value);
    const std::uint32_t rest = bits & 0x7fff'ffffU;
    std::uint32_t magnitude = (rest - (112U << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
    if (rest < 113U << 23) {
      // Beside 0.5 a float's last place is a subnormal half's, so the addition does the rounding.
      magnitude = same_bits<std::uint32_t>(same_bits<float>(rest) + 0.5F) - (126U << 23);
    }
    if (rest >= 143U << 23) magnitude = rest > 0x7f80'0000U ? 0x7e00 : 0x7c00;
    return {static_cast<std::uint16_t>((bits >> 16 & 0x8000U) | magnitude)};
  } else {
    return value;
  }
}

/// Calls `visit` with a value of the type. The 8-bit floats, which are only moved, come as bytes.
template <typename Visit>
auto with_element(Datatype type, Visit&& visit) {
  switch (type) {
    case Datatype::int8: return visit(std::int8_t{});
    case Datatype::int32: return visit(std::int32_t{});
    case Datatype::uint32: return visit(std::uint32_t{});
    case Datatype::int64: return visit(std::int64_t{});
    case Datatype::uint64: return visit(std::uint64_t{});
    case Datatype::half: return visit(Half{});
    case Datatype::float32: return visit(float{});
    case Datatype::float64: return visit(double{});
    case Datatype::bfloat16: return visit(Bfloat16{});
    default: return visit(std::uint8_t{});
  }
}

}  // namespace fabscope
