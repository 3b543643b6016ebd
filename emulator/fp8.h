// FP8 (E4M3) with a scale per block, for host code and CUDA kernels alike.
#pragma once

#include "emulator/element.h"

namespace fabscope {

inline constexpr float largest_fp8 = 448;
inline constexpr std::uint8_t fp8_nan = 0x7f;

/// The smallest power of two that brings `largest` within FP8's range. Scaling by it loses nothing.
FABSCOPE_ANYWHERE float fp8_scale(float largest) {
  // 448 is 1.75 x 2^8, so the exponent goes up where the fraction is above 0.75.
  const std::uint32_t exponent = (same_bits<std::uint32_t>(largest) + 0x1f'ffff) >> 23;
  return same_bits<float>((exponent > 9 ? exponent - 8 : 1) << 23);
}

/// Rounds to the nearest value and ties to even. As by a GPU's instruction, what is too large
/// becomes the largest, and NaN stays NaN.
FABSCOPE_ANYWHERE std::uint8_t to_fp8(float value) {
  const auto bits = same_bits<std::uint32_t>(value);
  if ((bits & 0x7fff'ffffU) > 0x7f80'0000U) return fp8_nan;
  const std::uint32_t maximum = same_bits<std::uint32_t>(float{largest_fp8});
  const std::uint32_t rest = (bits & 0x7fff'ffffU) < maximum ? bits & 0x7fff'ffffU : maximum;
  const std::uint32_t normal = (rest - (120U << 23) + 0x7'ffff + (rest >> 20 & 1)) >> 20;
  // Beside 2^14 a float's last place is a subnormal's, so the addition does the rounding.
  const std::uint32_t small =
      same_bits<std::uint32_t>(same_bits<float>(rest) + 0x1p14F) - (141U << 23);
  return static_cast<std::uint8_t>((bits >> 24 & 0x80) | (rest < 121U << 23 ? small : normal));
}

FABSCOPE_ANYWHERE float from_fp8(std::uint8_t bits) {
  // Scaling by the difference of the exponents' biases is also right for subnormals.
  const std::uint32_t nan = (bits & 0x7f) == fp8_nan ? 0x7f80'0000U : 0;
  return same_bits<float>((bits & 0x80U) << 24 | (bits & 0x7fU) << 20 | nan) * 0x1p120F;
}

}  // namespace fabscope
