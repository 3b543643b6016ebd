// The names by which `moe` and its analyzer know each other's data. Traces store these, so they
// never change.
#pragma once

namespace fabscope::moe {

inline constexpr const char* workload = "moe";
inline constexpr const char* dispatch = "dispatch";
inline constexpr const char* combine = "combine";
/// Their second hops, inside a node.
inline constexpr const char* node_dispatch = "node-dispatch";
inline constexpr const char* node_combine = "node-combine";

namespace setting {
inline constexpr const char* ranks = "ep";
inline constexpr const char* layers = "layers";
inline constexpr const char* t_dispatch_bytes = "t_dispatch_bytes";
inline constexpr const char* t_egress_bytes = "t_egress_bytes";
inline constexpr const char* dispatch_payload_bytes = "dispatch_payload_bytes";
inline constexpr const char* combine_payload_bytes = "combine_payload_bytes";
inline constexpr const char* expert_imbalance = "expert_imbalance";
inline constexpr const char* rank_imbalance = "rank_imbalance";
inline constexpr const char* hot_rank = "hot_rank";
inline constexpr const char* dropped_share = "dropped_share";
}  // namespace setting

}  // namespace fabscope::moe
