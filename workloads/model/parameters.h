#pragma once

#include "workloads/model/config.h"
#include "workloads/model/model.h"

namespace fabscope {

/// Whether `count_weights` knows the layers of this `model_type`.
bool is_known_family(const std::string& type);

/// The language model's weights, without a vision tower or layers for multi-token prediction.
/// Empty for an unknown family, or if the file lacks a dimension.
std::optional<Weights> count_weights(const ModelConfig& config, const Model& model);

}  // namespace fabscope
