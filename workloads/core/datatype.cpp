#include "workloads/core/datatype.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "workloads/input/input_error.h"
#include "workloads/input/text.h"

namespace fabscope {
namespace {

struct Entry {
  std::uint64_t bytes;
  std::array<std::string_view, 4> names;
};

constexpr std::array<Entry, 12> datatypes{{{1, {"int8"}},
                                           {1, {"uint8"}},
                                           {4, {"int32", "int"}},
                                           {4, {"uint32"}},
                                           {8, {"int64"}},
                                           {8, {"uint64"}},
                                           {2, {"half", "float16", "fp16", "f16"}},
                                           {4, {"float", "float32", "fp32", "f32"}},
                                           {8, {"double", "float64", "fp64", "f64"}},
                                           {2, {"bfloat16", "bf16"}},
                                           {1, {"f8e4m3", "fp8", "fp8_e4m3", "float8_e4m3fn"}},
                                           {1, {"f8e5m2", "fp8_e5m2", "float8_e5m2"}}}};

constexpr std::array<std::string_view, 5> reductions{"sum", "prod", "max", "min", "avg"};

}  // namespace

std::string_view name_of(Datatype type) { return datatypes[static_cast<int>(type)].names[0]; }
std::string_view name_of(Reduction reduction) { return reductions[static_cast<int>(reduction)]; }
std::uint64_t size_of(Datatype type) { return datatypes[static_cast<int>(type)].bytes; }

Datatype parse_datatype(std::string_view text) {
  std::array<std::string_view, datatypes.size()> known;
  for (std::size_t i = 0; i < datatypes.size(); ++i) {
    if (!text.empty() && std::ranges::count(datatypes[i].names, folded(text)) > 0) {
      return static_cast<Datatype>(i);
    }
    known[i] = datatypes[i].names[0];
  }
  throw InputError{
      fmt::format("'{:.60}' is not a type. Use one of {}.", text, fmt::join(known, ", "))};
}

Reduction parse_reduction(std::string_view text) {
  const auto* found = std::ranges::find(reductions, folded(text));
  if (found != reductions.end()) return static_cast<Reduction>(found - reductions.begin());
  throw InputError{fmt::format("'{:.60}' is not a reduction. Use one of {}.", text,
                               fmt::join(reductions, ", "))};
}

}  // namespace fabscope
