#include "launch/lab/leaf_spine.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "emulator/fault.h"

namespace fabscope::lab {

LeafSpine LeafSpine::parse(const std::string& spec, int ranks, int rails) {
  constexpr int max_switches = 16;
  const std::string origin = "--leaf-spine " + spec;
  const Options settings = parse_settings(spec, origin);
  const auto count = [&](const char* key, int minimum, int usual) {
    return static_cast<int>(settings.integer(key, minimum, max_switches).value_or(usual));
  };
  const int leaves = count("leaves", 2, std::max(2, rails));
  const LeafSpine shape{leaves,
                        count("spines", 1, 2),
                        ranks / leaves,
                        settings.get("oversubscription", parse_oversubscription).value_or(1),
                        settings.choice("placement", {"packed", "spread"}) == "spread",
                        rails};
  settings.reject_unused("the lab, which has leaves, spines, oversubscription and placement");
  if (ranks % leaves != 0) {
    throw InputError{fmt::format(
        "{}: {} ranks do not fill {} leaves evenly. Make --np a multiple of the leaves.", origin,
        ranks, leaves)};
  }
  return shape;
}

std::vector<int> LeafSpine::weights_giving(int spine, double percent) const {
  const double others = (100 - percent) / (spines - 1);
  const double scale = 256 / std::max(others, percent);
  const auto weight = [&](double share) { return static_cast<int>(std::lround(share * scale)); };
  std::vector<int> weights(spines - 1);
  // Rounding the running sum keeps the errors from adding up.
  for (int i = 0; i < spines - 1; ++i) weights[i] = weight(others * (i + 1)) - weight(others * i);
  weights.insert(weights.begin() + spine, weight(percent));
  return weights;
}

}  // namespace fabscope::lab
