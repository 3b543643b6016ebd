#pragma once

#include <stdexcept>

namespace fabscope {

/// Bad usage or input, which ends a program with status 2. The message names the cause and the fix.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace fabscope
