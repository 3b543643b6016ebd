// The names by which the fabric tests and their analyzer know each other's data. Traces store
// these, so they never change.
#pragma once

#include <array>
#include <string_view>

namespace fabscope::fabric {

namespace setting {
inline constexpr const char* tests_fabric = "tests_fabric";
inline constexpr const char* duration_s = "duration_s";
inline constexpr const char* interval_s = "interval_s";
inline constexpr const char* fail_at_s = "fail_at_s";
inline constexpr const char* fail_window_s = "fail_window_s";
inline constexpr const char* compute_s = "compute_s";
}  // namespace setting

/// The names of their marks. Each member of a load marks its first operation with the load's
/// label, its number in the trial, and the member's place in it.
namespace mark {
inline constexpr std::string_view flow = "flow";
inline constexpr std::string_view background = "background";
inline constexpr std::string_view ping_pong = "ping-pong";
inline constexpr std::string_view job = "job";
inline constexpr std::string_view first_tenant = "first";
inline constexpr std::string_view second_tenant = "second";
/// Of a load, on its first member: the bytes of a message, and if it is paced, its bit/s.
inline constexpr std::string_view size = "size";
inline constexpr std::string_view offered = "offered";
/// Of a search's trial, by its number: 1 if it was carried without backlog or loss.
inline constexpr std::string_view sustained = "sustained";
}  // namespace mark

/// What follows the phase's name in a trial of `latency` beside a background, and in the three of
/// `tenants`.
inline constexpr std::string_view loaded_trial = ": loaded";
inline constexpr std::array<std::string_view, 3> tenant_trials{": first alone", ": second alone",
                                                               ": together"};

}  // namespace fabscope::fabric
