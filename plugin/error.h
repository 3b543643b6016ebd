// Failures throw inside the plugin, and become a logged message and a code at the ABI.
#pragma once

#include <concepts>
#include <stdexcept>
#include <string>
#include <string_view>

#include "plugin/abi/common.h"

namespace fabscope::plugin {

class Error : public std::runtime_error {
 public:
  Error(abi::Result result, const std::string& message)
      : std::runtime_error{message}, result_{result} {}
  [[nodiscard]] abi::Result result() const noexcept { return result_; }

 private:
  abi::Result result_;
};

/// "`what`: the text of `error`. `fix`"
Error system_error(int error, std::string_view what, std::string_view fix = {});

/// Messages go to NCCL's logger, or to standard error until there is one.
void set_logger(abi::Logger logger) noexcept;
void warn(const char* call, const char* message) noexcept;
/// Also to standard error, since NCCL's logger is silent by default.
void warn_aloud(const char* call, const char* message) noexcept;
void inform(const std::string& message) noexcept;

template <std::invocable Body>
abi::Result guarded(const char* call, Body&& body) noexcept {
  try {
    body();
    return abi::Result::success;
  } catch (const Error& error) {
    if (*error.what()) warn(call, error.what());
    return error.result();
  } catch (const std::exception& error) {
    warn(call, error.what());
  } catch (...) {
    warn(call, "unknown exception");
  }
  return abi::Result::internal_error;
}

}  // namespace fabscope::plugin
