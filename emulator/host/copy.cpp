#include <cstring>

#include "emulator/host/kernels.h"

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace fabscope::host {

void copy(std::span<std::byte> to, const std::byte* from) {
  std::size_t done = 0;
#ifdef __x86_64__
  constexpr std::size_t min_streamed = 64 << 10;
  if (to.size() >= min_streamed) {
    done = -reinterpret_cast<std::uintptr_t>(to.data()) % sizeof(__m128i);
    std::memcpy(to.data(), from, done);
    for (; done + sizeof(__m128i) <= to.size(); done += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to.data() + done),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done)));
    }
    _mm_sfence();
  }
#endif
  std::memcpy(to.data() + done, from + done, to.size() - done);
}

}  // namespace fabscope::host
