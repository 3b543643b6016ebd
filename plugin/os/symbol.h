#pragma once

namespace fabscope {

/// What dlsym found, as whichever function it is assigned to.
struct Symbol {
  template <typename Function>
  operator Function*() const {  // NOLINT(google-explicit-constructor)
    return reinterpret_cast<Function*>(address);
  }

  void* address;
};

}  // namespace fabscope
