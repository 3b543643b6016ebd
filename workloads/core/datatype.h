// Element types and reductions, under nccl-tests' names.
#pragma once

#include <cstdint>
#include <string_view>

namespace fabscope {

/// In the order of NCCL's own enumeration.
enum class Datatype : std::uint8_t {
  int8,
  uint8,
  int32,
  uint32,
  int64,
  uint64,
  half,
  float32,
  float64,
  bfloat16,
  f8e4m3,
  f8e5m2,
};

/// In the order of NCCL's own enumeration.
enum class Reduction : std::uint8_t { sum, prod, max, min, avg };

std::string_view name_of(Datatype type);
std::string_view name_of(Reduction reduction);
std::uint64_t size_of(Datatype type);

/// The 8-bit floats are only moved.
constexpr bool is_reducible(Datatype type) { return type < Datatype::f8e4m3; }

/// Also takes PyTorch's names and the usual short ones, such as bf16. Both throw InputError.
Datatype parse_datatype(std::string_view text);
Reduction parse_reduction(std::string_view text);

}  // namespace fabscope
