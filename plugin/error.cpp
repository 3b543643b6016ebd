#include "plugin/error.h"

#include <fmt/format.h>

#include <atomic>
#include <cstdio>
#include <system_error>

namespace fabscope::plugin {
namespace {

std::atomic<abi::Logger> current_logger{nullptr};

}  // namespace

Error system_error(int error, std::string_view what, std::string_view fix) {
  return {abi::Result::system_error,
          fmt::format("{}: {}.{}{}", what, std::generic_category().message(error),
                      fix.empty() ? "" : " ", fix)};
}

void set_logger(abi::Logger logger) noexcept {
  if (logger) current_logger = logger;
}

void warn(const char* call, const char* message) noexcept {
  if (const abi::Logger logger = current_logger) {
    logger(abi::LogLevel::warn, ~0UL, call, 0, "fabscope: %s", message);
  } else {
    std::fprintf(stderr, "fabscope: %s\n", message);
  }
}

void warn_aloud(const char* call, const char* message) noexcept {
  warn(call, message);
  if (current_logger) std::fprintf(stderr, "fabscope: %s\n", message);
}

void inform(const std::string& message) noexcept {
  if (const abi::Logger logger = current_logger) {
    logger(abi::LogLevel::info, abi::log_init_and_net, "fabscope", 0, "fabscope: %s",
           message.c_str());
  }
}

}  // namespace fabscope::plugin
