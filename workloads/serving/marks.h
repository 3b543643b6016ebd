// What `serving` marks in the trace. The subject is always a request's number.
#pragma once

#include <cstdint>
#include <string_view>

namespace fabscope::serving {

inline constexpr std::int64_t max_drafts = 64;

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
