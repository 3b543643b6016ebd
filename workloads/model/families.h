#pragma once

#include "workloads/model/blocks.h"

namespace fabscope {

struct Family {
  std::string_view types;  ///< Its `model_type`s, set apart by commas.
  Layer (*layer)(const Blocks& blocks, int index);
  /// What its files may leave out, as the transformers library has it, and its traits.
  std::string_view defaults{};
  bool has_known_weights = true;
};

/// Null for one that is not known. A file without a type is a plain transformer's.
const Family* find_family(const std::string& type);

}  // namespace fabscope
