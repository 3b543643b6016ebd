// The names by which `serving` and its analyzer know each other's data. Traces store these, so they
// never change.
#pragma once

#include <cstdint>
#include <string_view>

namespace fabscope::serving {

inline constexpr std::int64_t max_drafts = 64;

inline constexpr const char* workload = "serving";
inline constexpr const char* kv_operation = "kv-transfer";

namespace setting {
inline constexpr const char* requests = "requests";
inline constexpr const char* kv_bytes = "kv_bytes";
inline constexpr const char* prefix_hit_rate = "prefix_hit_rate";
inline constexpr const char* slo_ttft_s = "slo_ttft_s";
inline constexpr const char* slo_itl_s = "slo_itl_s";
inline constexpr const char* moe_layers = "moe_layers";
}  // namespace setting

/// A mark's subject is always a request's number.
namespace mark {

inline constexpr std::string_view arrival = "arrival";  ///< The value is its input tokens.
inline constexpr std::string_view prefill_start =
    "prefill_start";  ///< The value is its cached tokens.
inline constexpr std::string_view prefill_end = "prefill_end";
inline constexpr std::string_view kv_start = "kv_start";
inline constexpr std::string_view kv_end = "kv_end";
inline constexpr std::string_view tokens = "tokens";  ///< The value is how many a step made.
inline constexpr std::string_view preempted = "preempted";
inline constexpr std::string_view finished = "finished";

}  // namespace mark
}  // namespace fabscope::serving
