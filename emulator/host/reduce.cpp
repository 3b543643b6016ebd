// Plain loops, which the compiler vectorizes once for the baseline and once for AVX2. Only the
// conversion of halves needs intrinsics.
#include "emulator/element.h"
#include "emulator/host/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace fabscope::host {
namespace {

/// Also for vectors of floats. Signed integers wrap, as on a GPU.
template <Reduction Op, typename Value>
[[gnu::always_inline]] inline void combine(Value& total, const Value& other) {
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

template <Reduction Op, typename T>
[[gnu::always_inline]] inline void combine_all(T* __restrict total, const T* __restrict other,
                                               std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    Wide<T> value = widen(total[i]);
    combine<Op>(value, widen(other[i]));
    total[i] = narrow<T>(value);
  }
}

#ifdef __x86_64__
template <Reduction Op, typename T>
[[gnu::target("avx2,f16c")]] void combine_with_avx2(T* total, const T* other, std::size_t count) {
  std::size_t done = 0;
  if constexpr (std::is_same_v<T, Half>) {
    for (; done + 8 <= count; done += 8) {
      auto* place = reinterpret_cast<__m128i*>(total + done);
      __m256 value = _mm256_cvtph_ps(_mm_loadu_si128(place));
      combine<Op>(value,
                  _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(other + done))));
      _mm_storeu_si128(place, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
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
    using Number = std::common_type_t<Wide<T>, int>;
    for (T& element : std::span{reinterpret_cast<T*>(total.data()), total.size() / sizeof(T)}) {
      element = narrow<T>(static_cast<Wide<T>>(widen(element) / static_cast<Number>(ranks)));
    }
  });
}

}  // namespace fabscope::host
