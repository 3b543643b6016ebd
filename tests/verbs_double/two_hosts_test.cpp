// Whole jobs on two hosts with two rails of the double. The hosts' clocks are 2,000 s apart and
// drift by 40 ppm, and each NIC's clock drifts against its host's.
#include <fmt/format.h>

#include "tests/system/fixture.h"
#include "tests/verbs_double/two_nics.h"

namespace fabscope::testing {
namespace {

constexpr double wire_s = 3700e-9;

class TwoHosts : public TwoNics {
 protected:
  void SetUp() override {
    if (const auto why = without_lab()) GTEST_SKIP() << *why;
    if (!std::filesystem::exists("/proc/self/ns/time"))
      GTEST_SKIP() << "this kernel has no time namespaces";
  }

  Json run_job(const std::string& arguments, int ranks_per_host,
               const std::string& stamps = "all") {
    for (const std::string host : {"1", "3"}) {
      gids.back() = "0000:0000:0000:0000:0000:ffff:0a00:0" + host + "0{}";
      open();
      close();
      run({"cp", "-a", behaviour.sysfs, behaviour.sysfs + "-host" + host});
    }
    const std::string agent = write_file(scratch, "agent", R"sh(#!/bin/sh
host=$1; shift
export TMPDIR="$VERBS_DOUBLE_FOLDER/$host" VERBS_DOUBLE_HOST="${host#host}"; mkdir -p "$TMPDIR"
export SYSFS_PATH="$VERBS_DOUBLE_FOLDER/sys-$host"
[ "$host" = host1 ] || export LD_PRELOAD=)sh" FABSCOPE_DRIFTING_CLOCK R"sh(
exec unshare --uts --time --monotonic "${host#host}000" --fork sh -c "hostname $host; $*"
)sh");
    std::filesystem::permissions(agent, std::filesystem::perms::owner_all);
    const std::string hosts = write_file(
        scratch, "hosts", fmt::format("host1 slots={0}\nhost3 slots={0}\n", ranks_per_host));
    const Finished done = run(
        join({{"unshare", "-rn", "sh", "-c", "ip link set lo up && exec env \"$@\"", "sh"},
              {std::string("NCCL_IBVERBS_LIB=") + FABSCOPE_VERBS_DOUBLE_HOSTS,
               "NCCL_SOCKET_IFNAME=lo", "VERBS_DOUBLE_FOLDER=" + scratch.path().string(),
               fmt::format("VERBS_DOUBLE_WIRE_NS={:.0f}", 1e9 * wire_s),
               "VERBS_DOUBLE_STAMPS=" + stamps, fmt::format("DRIFTS_SINCE={}", std::time(nullptr))},
              {program("fabscope"), "run", "--json", "--out", folder, "--hostfile", hosts},
              words(fmt::format("--backend host --transport verbs --np {} {}", 2 * ranks_per_host,
                                arguments)),
              {"--", "--mca", "plm_rsh_agent", agent},
              words("--mca plm_rsh_no_tree_spawn 1 --mca rtc ^hwloc --mca pml ob1 --mca btl "
                    "self,vader,tcp --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo")}));
    if (done.status != 0) throw std::runtime_error{done.err};
    return Json::parse(done.out);
  }

  static std::string point_of(const Json& trial, const std::string& key) {
    for (const Json& figure : trial["figures"]) {
      if (figure["key"] == key) return figure["observation_point"];
    }
    return "";
  }
};

TEST_F(TwoHosts, HaveTheWiresLatencyTo200NanosecondsOnEachRail) {
  const Json report = run_job("latency --pairs 2 --duration 2s", 2);
  EXPECT_EQ(report["setup"]["clock_source"], "nic");
  const Json& trial = report["fabric"].at(0);
  for (const char* key : {"one_way_min_s", "one_way_p50_s", "one_way_max_s"}) {
    EXPECT_NEAR(trial[key], wire_s, 200e-9) << key;
    EXPECT_EQ(point_of(trial, key), "nic");
  }
  fmt::print("One way takes {:.0f} ns, and reads {:.0f} to {:.0f} ns.\n", 1e9 * wire_s,
             1e9 * trial["one_way_min_s"].get<double>(),
             1e9 * trial["one_way_max_s"].get<double>());
  EXPECT_NEAR(trial["round_trip_p50_s"], 2 * wire_s, 200e-9);
  EXPECT_EQ(point_of(trial, "round_trip_p50_s"), "nic");
  EXPECT_GT(trial["endpoint_round_trip_p50_s"], 2 * wire_s);
  EXPECT_EQ(point_of(trial, "endpoint_round_trip_p50_s"), "endpoint");

  for (const int rank : {2, 3}) {
    const RawTrace far{folder, rank};
    const auto times = far.numbers("clock/local_ns"), offsets = far.numbers("clock/offset_ns");
    EXPECT_GT(times.size(), 2) << "it was aligned during the run too";
    EXPECT_NEAR(static_cast<double>(offsets.back() - offsets.front()) /
                    static_cast<double>(times.back() - times.front()),
                -40e-6, 0.2e-6);
    // The clocks' own messages are in no trace.
    EXPECT_THAT(far.numbers("transfers/operation"), Each(::testing::Ge(0)));
  }
  EXPECT_EQ(report["unattributed_bytes"], 0);
}

TEST_F(TwoHosts, WhoseNicsDoNotStampAreTimedAtTheEndpoints) {
  const Json report = run_job("latency -n 20", 1, "none");
  EXPECT_EQ(report["setup"]["clock_source"], "round trips");
  const Json& trial = report["fabric"].at(0);
  EXPECT_EQ(point_of(trial, "one_way_p50_s"), "endpoint");
  EXPECT_EQ(point_of(trial, "round_trip_p50_s"), "endpoint");
  EXPECT_GT(trial["round_trip_min_s"], 2 * wire_s);
}

TEST_F(TwoHosts, SayWhyIfTheNicsCannotAlignTheClocksAfterAll) {
  const Json report = run_job("latency -n 20", 1, "refused");
  EXPECT_EQ(report["setup"]["clock_source"], "round trips");
  EXPECT_THAT(report["notes"].dump(), HasSubstr("not by the NICs' timestamps: rank 1: "));
  EXPECT_EQ(point_of(report["fabric"].at(0), "one_way_p50_s"), "endpoint");
}

}  // namespace
}  // namespace fabscope::testing
