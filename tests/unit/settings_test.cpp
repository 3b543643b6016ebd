#include "plugin/settings.h"

#include "emulator/placement.h"
#include "plugin/os/clock.h"
#include "plugin/os/transfer_clock.h"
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
  EXPECT_TRUE(NameFilter{"mlx5_0::3:1"}.admits("mlx5_0", 1));  // A rail and a plane, but no port.
}

/// Reads the settings with these variables, and a configuration file as Windows saves one.
plugin::TransportSettings settings_with(const std::map<std::string, std::string>& variables) {
  const ScratchFolder folder;
  auto all = variables;
  all["NCCL_CONF_FILE"] = write_file(folder, "nccl.conf",
                                     "\xEF\xBB\xBFNCCL_IB_TC=106 # DSCP 26\r\n#NCCL_IB_SL=1\r\n"
                                     "NCCL_IB_TIMEOUT=22\r\nNCCL_IB_MERGE_NICS=0\r\n");
  for (const auto& [name, value] : all) ::setenv(name.c_str(), value.c_str(), 1);
  const std::shared_ptr<void> undo{nullptr, [&](void*) {
                                     for (const auto& entry : all) ::unsetenv(entry.first.c_str());
                                   }};
  return plugin::TransportSettings::from_environment();
}

TEST(Settings, ComeFromTheEnvironmentAndThenFromNcclsFile) {
  const plugin::VerbsSettings read = settings_with({{"NCCL_IB_TIMEOUT", "0x12"},
                                                    {"NCCL_IB_RETRY_CNT", "13"},
                                                    {"NCCL_IB_ADDR_RANGE", "10.8.0.0/15"}})
                                         .verbs;
  EXPECT_THAT((std::array{read.traffic_class, read.service_level, read.timeout, read.retry_count}),
              ElementsAre(106, -1, 18, 7));
  EXPECT_THAT(read.gid.prefix, ElementsAre(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 10, 8, 0, 0));
  EXPECT_EQ(read.gid.prefix_bits, 96 + 15);
  EXPECT_THAT(read.ignored, ElementsAre("NCCL_IB_MERGE_NICS"));
}

TEST(Settings, ABadValueIsNamed) {
  for (const std::pair<const std::string, std::string>& bad :
       std::multimap<std::string, std::string>{{"NCCL_IB_QPS_PER_CONNECTION", "257"},
                                               {"NCCL_IB_TC", "high"},
                                               {"NCCL_IB_ADDR_RANGE", "10.0.0.0"},
                                               {"NCCL_IB_ADDR_RANGE", "10.0.0.0/"},
                                               {"NCCL_IB_ADDR_RANGE", "fd00::/8"},
                                               {"NCCL_SOCKET_FAMILY", "4"},
                                               {"FABSCOPE_REQUIRE", "verbs,speed"}}) {
    EXPECT_THAT([&] { settings_with({bad}); },
                ::testing::ThrowsMessage<std::exception>(HasSubstr(bad.first + "=" + bad.second)));
  }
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
