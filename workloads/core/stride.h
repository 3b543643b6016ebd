#pragma once

#include <vector>

namespace fabscope {

/// Groups of `size` ranks that are `step` apart, and together tile the world.
struct Stride {
  [[nodiscard]] int index(int rank) const { return rank / step % size; }
  /// The member that is `distance` places further on, round the group.
  [[nodiscard]] int neighbour(int rank, int distance) const {
    return rank + ((index(rank) + distance + size) % size - index(rank)) * step;
  }
  [[nodiscard]] std::vector<int> members(int rank) const {
    std::vector<int> all(size);
    for (int place = 0; place < size; ++place) all[place] = rank + (place - index(rank)) * step;
    return all;
  }

  int step = 1;
  int size = 1;
};

/// In rising order.
inline std::vector<int> divisors(int number) {
  std::vector<int> all;
  for (int low = 1; low <= number / low; ++low) {
    if (number % low == 0) all.push_back(low);
  }
  for (auto i = all.size(); i-- > 0;) {
    if (all[i] != number / all[i]) all.push_back(number / all[i]);
  }
  return all;
}

}  // namespace fabscope
