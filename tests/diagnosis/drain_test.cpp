// A port that is read once a second, and whose bursts come at random.
#include "analysis/diagnosis/drain.h"

#include <gtest/gtest.h>

#include <random>

namespace fabscope::causes {
namespace {

constexpr std::int64_t second = 1'000'000'000;
constexpr int readings = 600;
constexpr double rate = 50;

/// It has a queue whenever it sends, which is the most that a sound port can.
std::optional<SlowDrain> drain_of(unsigned seed, double load, Interval slow = {},
                                  double capacity = 1, CounterKind kind = CounterKind::cumulative) {
  std::mt19937 random{seed};
  SampledSeries queue, bytes{.kind = kind};
  for (std::int64_t i = 0; i < readings; ++i) {
    const bool is_slow = i >= slow.first && i < slow.second;
    const bool sends = std::bernoulli_distribution{load / (is_slow ? capacity : 1)}(random);
    queue.samples.push_back({i * second, sends ? 1e6L : 0});
    const double seconds = kind == CounterKind::delta ? 1 : static_cast<double>(i);
    bytes.samples.push_back({i * second, seconds * load * rate * second});
  }
  return find_slow_drain(queue, bytes, rate, {0, readings * second});
}

TEST(SlowDrains, AreRareOnASoundPort) {
  for (const double load : {0.02, 0.2, 0.5, 0.9}) {
    int found = 0;
    for (unsigned seed = 0; seed < 300; ++seed) found += drain_of(seed, load).has_value();
    EXPECT_LE(found, 3) << load;
  }
}

TEST(SlowDrains, AreNotMadeByAFullPortWhoseCountersAreReadLate) {
  std::mt19937 random{1};
  SampledSeries queue, bytes{.kind = CounterKind::cumulative};
  for (std::int64_t i = 0; i < readings; ++i) {
    const double late = std::uniform_real_distribution{0.0, 0.9}(random);
    queue.samples.push_back({i * second, 1e6});
    bytes.samples.push_back({i * second, (static_cast<double>(i) + late) * rate * second});
  }
  EXPECT_FALSE(find_slow_drain(queue, bytes, rate, {0, readings * second}));
}

TEST(SlowDrains, AreFoundInATwentiethOfTheRun) {
  for (const CounterKind kind : {CounterKind::cumulative, CounterKind::delta}) {
    const auto drain = drain_of(1, 0.25, {200, 230}, 0.25, kind).value_or(SlowDrain{});
    EXPECT_NEAR(drain.backlog_ns / second, 30, 4);
    EXPECT_NEAR(drain.capacity, 0.25, 0.04);
  }
}

}  // namespace
}  // namespace fabscope::causes
