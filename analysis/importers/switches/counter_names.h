// What can be told from the name that a switch gives a counter.
#pragma once

#include "analysis/importers/switches/switches.h"

namespace fabscope {

enum class CounterKind {
  cumulative,
  gauge,
  delta,  ///< Each sample counts what happened since the one before.
};

struct CounterName {
  SwitchQuantity quantity = SwitchQuantity::other;
  std::optional<CounterKind> kind;
  std::string direction;
  bool is_watermark = false;  ///< The highest level since the sample before.
};

CounterName interpret_counter_name(std::string_view name);

/// rx or tx for any of their usual names in lower case; else empty.
std::string_view direction_named(std::string_view word);

}  // namespace fabscope
