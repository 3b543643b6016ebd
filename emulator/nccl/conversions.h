// Two values at a time to and from the narrow floats: in one instruction on a GPU that has it, and
// elsewhere by the host's integer code, which gives the same bits.
#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp8.h>
#endif

#include "emulator/fp8.h"

namespace fabscope::gpu {

/// The first is in the low bits of a packed pair.
struct FloatPair {
  float first, second;
};

__device__ inline std::uint16_t to_fp8_pair(float first, float second) {
#if __CUDA_ARCH__ >= 890
  return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, __NV_E4M3);
#else
  return static_cast<std::uint16_t>(to_fp8(first) | to_fp8(second) << 8);
#endif
}

__device__ inline FloatPair from_fp8_pair(std::uint16_t bits) {
#if __CUDA_ARCH__ >= 890
  const float2 pair = __half22float2(__nv_cvt_fp8x2_to_halfraw2(bits, __NV_E4M3));
  return {pair.x, pair.y};
#else
  return {from_fp8(bits & 0xff), from_fp8(bits >> 8)};
#endif
}

__device__ inline std::uint32_t to_bfloat16_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
  return same_bits<std::uint32_t>(__floats2bfloat162_rn(first, second));
#else
  return narrow<Bfloat16>(first).bits | std::uint32_t{narrow<Bfloat16>(second).bits} << 16;
#endif
}

__device__ inline FloatPair from_bfloat16_pair(std::uint32_t bits) {
  return {same_bits<float>(bits << 16), same_bits<float>(bits & 0xffff'0000U)};
}

}  // namespace fabscope::gpu
