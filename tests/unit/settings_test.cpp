#include "plugin/settings.h"

#include "emulator/placement.h"
#include "plugin/clock.h"
#include "plugin/transfer_clock.h"
#include "tests/support/expect.h"

namespace fabscope::testing {
namespace {

using plugin::NameFilter;

TEST(NameFilter, HasNcclsSyntax) {
  EXPECT_TRUE(NameFilter{""}.admits("eth0"));
  EXPECT_TRUE(NameFilter{"ib,eth"}.admits("eth10"));
  EXPECT_FALSE(NameFilter{"=mlx5_1"}.admits("mlx5_10"));
  EXPECT_FALSE(NameFilter{"^docker,lo"}.admits("docker0"));
  EXPECT_TRUE(NameFilter{"^=mlx5_1"}.admits("mlx5_10"));
  EXPECT_TRUE(NameFilter{"mlx5_0:2"}.admits("mlx5_0", 2));
  EXPECT_FALSE(NameFilter{"mlx5_0:2"}.admits("mlx5_0", 1));
}

TEST(TransferClock, StaysBetweenTwoReadingsOfTheKernelsClock) {
  std::int64_t previous = 0;
  for (int i = 0; i < 500'000; ++i) {
    const std::int64_t before = monotonic_ns();
    const std::int64_t now = plugin::transfer_clock_ns();
    ASSERT_GE(now, std::max(previous, before - 100));
    ASSERT_LE(now, monotonic_ns() + 100);
    previous = now;
  }
}

/// Eight cores of two threads each, numbered as Linux does.
std::vector<Core> cores() {
  return {{0, 8}, {1, 9}, {2, 10}, {3, 11}, {4, 12}, {5, 13}, {6, 14}, {7, 15}};
}

TEST(Binding, GivesARankAndItsProxyACoreEach) {
  EXPECT_THAT(share_of(cores(), 4, 1, 2), ElementsAre(2, 3, 10, 11));
  EXPECT_THAT(share_of(cores(), 3, 2, 2), ElementsAre(5, 6, 13, 14));
}

TEST(Binding, NeverPutsBothOnOneCore) { EXPECT_EQ(share_of(cores(), 8, 3, 2).size(), 16); }

TEST(Binding, PinsSingleThreadedRanksOnlyIfTheyFillTheCoresEvenly) {
  EXPECT_THAT(share_of(cores(), 16, 3, 1), ElementsAre(1, 9));
  EXPECT_EQ(share_of(cores(), 9, 3, 1).size(), 16);
}

TEST(Binding, IsWrittenAsRanges) {
  EXPECT_EQ(cpu_list(std::vector<Core>{{0, 8}, {1}, {2}, {5}}), "0-2,5,8");
}

}  // namespace
}  // namespace fabscope::testing
