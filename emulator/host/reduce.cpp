// Plain loops, which the compiler vectorizes once for the baseline and once for AVX2. Only the
// 16-bit floats need vectors written out.
#include "emulator/host/kernels.h"
#include "emulator/reduction.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace fabscope::host {
namespace {

template <Reduction Op, typename T>
[[gnu::always_inline]] inline void combine_all(T* __restrict total, const T* __restrict other,
                                               std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    Wide<T> value = widen(total[i]);
    reduce_into<Op>(value, widen(other[i]));
    total[i] = narrow<T>(value);
  }
}

#ifdef __x86_64__
template <Reduction Op>
[[gnu::target("avx2,f16c")]] inline void combine_vector(Half* total, const Half* other) {
  for (const int start : {0, 8}) {
    auto* place = reinterpret_cast<__m128i*>(total + start);
    __m256 value = _mm256_cvtph_ps(_mm_loadu_si128(place));
    reduce_into<Op>(
        value, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(other + start))));
    _mm_storeu_si128(place, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
  }
}

using Words [[gnu::vector_size(32)]] = std::uint32_t;

/// Of the values in the words' upper halves, whose lower halves are zero. The result is rounded as
/// by `narrow`, and its lower halves mean nothing.
template <Reduction Op>
[[gnu::target("avx2,f16c")]] inline Words combine_upper(Words total, Words other) {
  auto value = reinterpret_cast<__m256>(total);
  reduce_into<Op>(value, reinterpret_cast<__m256>(other));
  const auto bits = reinterpret_cast<Words>(value);
  const auto is_nan = reinterpret_cast<Words>(_mm256_cmp_ps(value, value, _CMP_UNORD_Q));
  return ((bits + 0x7fff + (bits >> 16 & 1)) & ~is_nan) | (0x7fff'0000 & is_nan);
}

/// Takes the even and the odd elements apart, which needs no shuffle.
template <Reduction Op>
[[gnu::target("avx2,f16c")]] inline void combine_vector(Bfloat16* total, const Bfloat16* other) {
  constexpr std::uint32_t upper = 0xffff'0000;
  Words ours;
  Words theirs;
  std::memcpy(&ours, total, sizeof ours);
  std::memcpy(&theirs, other, sizeof theirs);
  ours = (combine_upper<Op>(ours & upper, theirs & upper) & upper) |
         combine_upper<Op>(ours << 16, theirs << 16) >> 16;
  std::memcpy(total, &ours, sizeof ours);
}

template <Reduction Op, typename T>
[[gnu::target("avx2,f16c")]] void combine_with_avx2(T* total, const T* other, std::size_t count) {
  constexpr std::size_t line = 64 / sizeof(T), block = 4 * line, ahead = 8 * block;
  // With much arithmetic, the CPU does not itself look far enough ahead to keep the memory busy.
  constexpr bool is_heavy =
      !std::is_arithmetic_v<T> || (std::is_integral_v<T> && Op == Reduction::prod);
  std::size_t done = 0;
  for (; is_heavy && done + block <= count; done += block) {
    for (std::size_t i = ahead; done + ahead + block <= count && i < ahead + block; i += line) {
      __builtin_prefetch(total + done + i);
      __builtin_prefetch(other + done + i);
    }
    if constexpr (std::is_arithmetic_v<T>) {
      combine_all<Op>(total + done, other + done, block);
    } else {
      for (std::size_t i = done; i < done + block; i += 16)
        combine_vector<Op>(total + i, other + i);
    }
  }
  combine_all<Op>(total + done, other + done, count - done);
}
#endif

template <Reduction Op, typename T>
void combine_with([[maybe_unused]] Instructions instructions, T* total, const T* other,
                  std::size_t count) {
#ifdef __x86_64__
  // Every CPU with AVX2 has F16C.
  if (instructions == Instructions::best && __builtin_cpu_supports("avx2")) {
    return combine_with_avx2<Op>(total, other, count);
  }
#endif
  combine_all<Op>(total, other, count);
}

}  // namespace

void reduce(std::span<std::byte> total, const std::byte* other, Datatype datatype,
            Reduction reduction, Instructions instructions) {
  with_element(datatype, [&]<typename T>(T) {
    T* into = reinterpret_cast<T*>(total.data());
    const T* from = reinterpret_cast<const T*>(other);
    const std::size_t count = total.size() / sizeof(T);
    switch (reduction) {
      case Reduction::prod: return combine_with<Reduction::prod>(instructions, into, from, count);
      case Reduction::max: return combine_with<Reduction::max>(instructions, into, from, count);
      case Reduction::min: return combine_with<Reduction::min>(instructions, into, from, count);
      default: return combine_with<Reduction::sum>(instructions, into, from, count);
    }
  });
}

void divide(std::span<std::byte> total, Datatype datatype, int ranks) {
  with_element(datatype, [&]<typename T>(T) {
    for (T& element : std::span{reinterpret_cast<T*>(total.data()), total.size() / sizeof(T)}) {
      element = average_of(element, ranks);
    }
  });
}

}  // namespace fabscope::host
