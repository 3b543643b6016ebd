#include "tests/cuda_double/kernel/work.h"

#include <cstdlib>

#include "tests/cuda_double/elements.h"

namespace fabscope::cuda_double {

Share::Share(const Block& block, Function function, ConstData item)
    : function{function},
      root{static_cast<int>(read_at<layout::Collective>(item).root)},
      buffers{read_at<layout::Buffers>(item, block.release.buffers_at)} {
  constexpr std::array<std::size_t, 3> grain_bytes{16, 1920, 512};  // By protocol.
  const auto work = read_at<layout::Collective>(item);
  const auto shares = read_at<layout::Shares>(item, block.release.shares_at);
  const std::size_t element = element_bytes(function.datatype);
  if (function.is_scaled && work.has_factor_by_address) give_up("a factor in memory is not played");
  factor = shares.factor;
  for (int other = work.first_channel; other <= work.last_channel; ++other) {
    const int which = other == work.first_channel ? 0 : other == work.last_channel ? 2 : 1;
    if (other == block.index) {
      offset = whole;
      bytes = shares.counts[which] * element;
      chunk = (shares.chunk_grains >> 21 * which & 0x1fffff) * grain_bytes[function.protocol];
    }
    whole += shares.counts[which] * element;
  }
}

void Share::deliver_sum(ConstData total, Data output) const {
  std::ranges::copy(total, output.begin());
  if (function.is_scaled) {
    with_element(function.datatype, [&]<typename T>(T) {
      for (T& value : std::span{reinterpret_cast<T*>(output.data()), output.size() / sizeof(T)}) {
        value = narrow<T>(widen(value) * widen(same_bits<T>(factor)));
      }
    });
  }
  if (std::getenv("CUDA_DOUBLE_CORRUPTS") && !output.empty()) output.front() ^= std::byte{1};
}

}  // namespace fabscope::cuda_double
