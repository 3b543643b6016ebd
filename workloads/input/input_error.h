#pragma once

#include <stdexcept>
#include <string>

namespace fabscope {

/// Bad usage or input, which ends a program with status 2. The message names the cause and the fix.
class InputError : public std::runtime_error {
 public:
  /// One that quotes a great deal of its input keeps only its two ends.
  explicit InputError(const std::string& message)
      : std::runtime_error{message.size() <= 2000 ? message
                                                  : message.substr(0, 300) + " ... " +
                                                        message.substr(message.size() - 1000)} {}
};

}  // namespace fabscope
