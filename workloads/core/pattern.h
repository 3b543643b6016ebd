#pragma once

#include <cstdint>

#include "workloads/core/datatype.h"

namespace fabscope {

/// Describes a buffer's content, so that any rank can write or check any part of it alone.
/// emulator/pattern_values.h turns this into values.
struct Pattern {
  enum class Kind : std::uint8_t {
    bits,          ///< Arbitrary bits, for data that is only moved.
    contribution,  ///< What member `rank` of `ranks` puts into a reduction.
    result,        ///< What that reduction gives.
  };

  Kind kind = Kind::bits;
  Datatype datatype = Datatype::uint8;
  Reduction reduction = Reduction::sum;
  bool inverted = false;  ///< Every bit flipped: wrong everywhere, until it is overwritten.
  std::uint32_t rank = 0;
  std::uint32_t ranks = 1;
  std::uint64_t key = 0;    ///< Different keys give unrelated content.
  std::uint64_t first = 0;  ///< The index of the buffer's first element.

  /// Bits that only the message from `source` to `destination` holds, in the check `round`.
  static Pattern message(Datatype datatype, std::uint64_t round, int source, int destination) {
    Pattern pattern;
    pattern.datatype = datatype;
    pattern.key = round << 48 | static_cast<std::uint64_t>(source) << 24 |
                  static_cast<std::uint64_t>(destination);
    return pattern;
  }
};

}  // namespace fabscope
