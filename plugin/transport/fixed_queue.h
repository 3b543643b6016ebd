#pragma once

#include <array>
#include <cstddef>

namespace fabscope::plugin {

/// A queue that never allocates. Its users bound their entries by the limits on open requests.
template <typename T, std::size_t Capacity>
class FixedQueue {
 public:
  [[nodiscard]] bool empty() const { return front_ == back_; }
  [[nodiscard]] std::size_t size() const { return back_ - front_; }
  T& operator[](std::size_t index) { return items_[(front_ + index) % Capacity]; }
  T& front() { return (*this)[0]; }
  T& push(const T& item) { return items_[back_++ % Capacity] = item; }
  /// One that runs empty starts again at its first slot, which is still in the cache.
  void pop() {
    if (++front_ == back_) front_ = back_ = 0;
  }

 private:
  std::array<T, Capacity> items_{};
  std::size_t front_ = 0;
  std::size_t back_ = 0;
};

}  // namespace fabscope::plugin
