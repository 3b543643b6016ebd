// What NCCL's net and profiler ABIs share. The headers in this folder declare the binary layouts
// in our own words, so that the plugin builds without NCCL and against no single release of it.
#pragma once

namespace fabscope::abi {

enum class Result : int {
  success = 0,
  system_error = 2,
  internal_error = 3,
  invalid_argument = 4,
  invalid_usage = 5,
  remote_error = 6,
};

enum class LogLevel : int { warn = 2, info = 3 };

/// The bits of NCCL_DEBUG_SUBSYS for start-up and for the network.
inline constexpr unsigned long log_init_and_net = 0x01 | 0x10;

using Logger = void (*)(LogLevel level, unsigned long subsystems, const char* where, int line,
                        const char* format, ...);

}  // namespace fabscope::abi
