#pragma once

#include <cstdint>
#include <vector>

namespace fabscope::simulated {

/// A ring that grows. A deque would allocate for every few packets, and misses the cache more.
template <typename T>
class Fifo {
 public:
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] std::uint32_t size() const { return size_; }
  /// From the oldest. Past the newest it gives an old or a blank one, once there has been any.
  const T& operator[](std::uint32_t index) const {
    return items_[(first_ + index) & (items_.size() - 1)];
  }

  void push(const T& item) {
    if (size_ == items_.size()) grow();
    items_[(first_ + size_++) & (items_.size() - 1)] = item;
  }
  T pop() {
    const T item = (*this)[0];
    first_ = --size_ == 0 ? 0 : first_ + 1;
    return item;
  }

 private:
  void grow() {
    std::vector<T> larger(items_.empty() ? 2 : 2 * items_.size());
    for (std::uint32_t i = 0; i < size_; ++i) larger[i] = (*this)[i];
    items_ = std::move(larger);
    first_ = 0;
  }

  std::vector<T> items_;
  std::uint32_t first_ = 0, size_ = 0;
};

}  // namespace fabscope::simulated
