#include "emulator/host/kernels.h"
#include "emulator/pattern_values.h"

namespace fabscope::host {

void fill(std::span<std::byte> buffer, const Pattern& pattern) {
  with_element(pattern.datatype, [buffer, pattern]<typename T>(T) {
    T* elements = reinterpret_cast<T*>(buffer.data());
    for (std::size_t i = 0; i < buffer.size() / sizeof(T); ++i) {
      elements[i] = pattern_value<T>(pattern, i);
    }
  });
}

std::int64_t count_wrong(std::span<const std::byte> buffer, const Pattern& pattern) {
  return with_element(pattern.datatype, [buffer, pattern]<typename T>(T) {
    const T* elements = reinterpret_cast<const T*>(buffer.data());
    std::int64_t wrong = 0;
    for (std::size_t i = 0; i < buffer.size() / sizeof(T); ++i) {
      wrong += !matches_pattern(pattern, i, elements[i]);
    }
    return wrong;
  });
}

}  // namespace fabscope::host
