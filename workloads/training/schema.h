// The names by which `training` and its analyzer know each other's data. Traces store these, so
// they never change.
#pragma once

#include <array>

namespace fabscope::training {

inline constexpr const char* workload = "training";
inline constexpr const char* compute_stream = "compute";

/// A pipeline has further groups, whose names go on after a dash.
namespace group {
inline constexpr const char* tp = "tp";
inline constexpr const char* cp = "cp";
inline constexpr const char* ep = "ep";
inline constexpr const char* pp = "pp";
inline constexpr const char* dp = "dp";
inline constexpr const char* edp = "edp";
inline constexpr const char* etp = "etp";
inline constexpr const char* replicate = "replicate";
inline constexpr const char* forward = "pp-forward";
inline constexpr const char* backward = "pp-backward";
/// The first and the last stage, if they share the embedding.
inline constexpr const char* tied = "pp-embedding";
}  // namespace group
inline constexpr std::array groups{group::tp, group::cp,  group::ep,  group::pp,
                                   group::dp, group::edp, group::etp, group::replicate};

namespace setting {
inline constexpr const char* stages = "pp";
inline constexpr const char* overlap = "overlap";
inline constexpr const char* replicas = "dp";
inline constexpr const char* micro_batches = "micro_batches";
inline constexpr const char* micro_batch_size = "micro_batch_size";
inline constexpr const char* context = "context";
}  // namespace setting

/// Figures that the planner reads.
namespace key {
inline constexpr const char* steps = "steps";
}  // namespace key

}  // namespace fabscope::training
