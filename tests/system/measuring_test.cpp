// Socket timestamps, one-way times and port counters in whole jobs, and traces of older releases.
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;

using Measuring = Programs;

TEST_F(Measuring, TheKernelsStampsLieWhereTcpPutsThem) {
  const Json report = run_job(words("sendrecv --np 2 -b 100 -e 4M -f 200 -n 30"),
                              words("-x FABSCOPE_TCP_SOCKETS=3"));
  EXPECT_EQ(report["setup"]["timestamp_source"], "software");
  EXPECT_EQ(report["setup"]["socket_timestamps"], true);
  // By direction and sequence, for what rank 0 sent to rank 1.
  std::array<std::map<std::int64_t, std::array<std::int64_t, 3>>, 2> times;
  for (const int rank : {0, 1}) {
    const RawTrace trace{out, rank};
    EXPECT_THAT(trace.numbers("transfers/nic_completed_ns"), Each(-1));
    const auto stamps = trace.numbers("transfers/kernel_completed_ns");
    const auto sequences = trace.numbers("transfers/sequence");
    for (std::size_t i = 0; const RawTrace::Transfer& transfer : trace.transfers()) {
      if (transfer.direction == rank)
        times[rank][sequences[i]] = {transfer.posted_ns, stamps[i], transfer.completed_ns};
      ++i;
    }
  }
  constexpr std::int64_t conversion_ns = 1000;
  std::array<std::size_t, 2> stamped{};
  for (const auto& [sequence, send] : times[0]) {
    const auto& receive = times[1].at(sequence);
    if (send[1] != -1 && ++stamped[0]) {
      EXPECT_GE(send[1] + conversion_ns, send[0]);
    }
    if (receive[1] == -1 || !++stamped[1]) continue;
    EXPECT_GE(receive[1] + conversion_ns, send[0]);
    EXPECT_LE(receive[1] - conversion_ns, receive[2]);
  }
  // The kernel turns stamping on a moment late, and the last acknowledgements may be delayed.
  EXPECT_THAT(stamped, Each(::testing::Gt(times[0].size() / 2)));
}

TEST_F(Measuring, ThePortsOfTheLabCountEachPhasesBytesAndItsHeaders) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const std::string file = write_file(scratch, "job.toml", R"(iters = 4
[[phase]]
workload = "allreduce"
size = "2M"
[[phase]]
workload = "sendrecv"
size = "512K"
compute = "100ms"
)");
  const Json report =
      run_job({file, "--np", "2", "--lab", "100M"}, words("-x FABSCOPE_COUNTER_INTERVAL_MS=20"));
  ASSERT_EQ(report["fabric_health"].size(), 2 * 3);
  EXPECT_EQ(
      Json::parse(fabscope({"analyze", out, "--json", "--line-rate", "100M"}).out)["fabric_health"],
      report["fabric_health"]);
  for (const Json& port : report["fabric_health"]) {
    if (port["phase"].is_null()) continue;
    const bool is_first = port["phase"] == "allreduce";
    const double payload = 4.0 * (is_first ? 2 << 20 : 512 << 10);
    const double bytes = port["counters"]["tx_bytes"];
    EXPECT_THAT(bytes / payload, AllOf(::testing::Gt(1), ::testing::Lt(1.03))) << port;
    const double jct = report["phases"][is_first ? 0 : 1]["jct_s"];
    EXPECT_NEAR(port["tx_utilization"]["mean"], 8 * bytes / jct / 100e6, 1e-9);
    EXPECT_GT(port["tx_utilization"]["intervals"], 2);
    EXPECT_EQ(port["ecn_marking_ratio"], nullptr);
    EXPECT_EQ(port["observation_point"], "endpoint");
    EXPECT_FALSE(port["counters"].contains("crc_errors"));  // A veth has none to count.
  }
  // 512 KiB take 42 ms at this rate, less the shaper's burst of half of them.
  EXPECT_EQ(report["one_way"].back()["phase"], "sendrecv");
  EXPECT_GT(report["one_way"].back()["time_s"]["max"], 0.020);
  EXPECT_EQ(report["one_way"].back()["clock_error_s"] < 1e-5, true);
}

TEST_F(Measuring, AProcesssGaugesAreLevelsOfNoPort) {
  const Json report = run_job(words("sendrecv --np 2 --size 16M -w 0 -n 3 -c 0 --compute 500ms"));
  const RawTrace trace{out, 0};
  const auto devices = trace.numbers("counters/device"), values = trace.numbers("counters/value");
  std::map<std::string, std::int64_t> maximum;
  for (std::size_t i = 0; const std::string& name : trace.texts("counters/name")) {
    EXPECT_EQ(name.starts_with("process_"), devices[i] == -1) << name;
    maximum[name] = std::max(maximum[name], values[i++]);
  }
  EXPECT_GT(maximum["process_private_bytes"], 2 * (16 << 20));
  EXPECT_GT(maximum["process_descriptors"], 3 + 2);  // The standard ones, and two sockets.
  EXPECT_THAT(maximum["process_registrations"], AllOf(::testing::Ge(2), ::testing::Le(3)));
  EXPECT_THAT(trace.texts("counter_deltas/name"), Each(Not(HasSubstr("process_"))));
  EXPECT_THAT(report["fabric_health"].dump(), Not(HasSubstr("process_")));
}

TEST_F(Measuring, ARequirementThatCannotHoldIsRefusedBeforeLaunch) {
  for (const auto& [flags, cause] : std::map<std::string, std::string>{
           {"--require verbs", "takes the verbs transport"},
           {"--require speed", "'speed' is not one of"},
           {"--transport auto --require gpudirect", "Leave out --backend host"},
           {"--transport auto --require Verbs, -- -x NCCL_IB_DISABLE=1",
            "NCCL_IB_DISABLE is set"}}) {
    Command command = run_command(words("allreduce --np 2 " + flags));
    command.pop_back();
    const Finished done = run(command);
    EXPECT_EQ(done.status, 2) << flags;
    EXPECT_THAT(done.err, HasSubstr(cause));
    EXPECT_FALSE(fs::exists(out));
  }
}

/// Every value of `old` is in `current`, which may have more keys.
void expect_to_hold(const Json& current, const Json& old, const std::string& path = "") {
  if (!old.is_structured()) {
    EXPECT_EQ(current, old) << path;
    return;
  }
  for (const auto& item : old.items()) {
    if (item.key() == "notes") continue;
    expect_to_hold(old.is_array() ? current.at(std::stoi(item.key())) : current.at(item.key()),
                   item.value(), path + "/" + item.key());
  }
}

class Stored : public Programs {
 protected:
  Stored() {
    fs::copy(FABSCOPE_SOURCE_DIR "/tests/stored/format-1", folder, fs::copy_options::recursive);
  }

  fs::path folder = scratch.path() / "format-1";
};

TEST_F(Stored, ARunOfFormat1GivesTheFiguresThatItsReleaseGave) {
  const Finished done = fabscope({"analyze", folder / "run", "--json"});
  ASSERT_EQ(done.status, 0) << done.err;
  const Json report = Json::parse(done.out);
  expect_to_hold(report, Json::parse(read_file(folder / "analysis.json")));
  EXPECT_EQ(report["collectives"][0]["intra_node_time_s"], nullptr);
  EXPECT_THAT(report["one_way"], IsEmpty());
  EXPECT_EQ(run_job({folder / "job.toml", "--np", "2"})["collectives"].size(), 2);
}

TEST_F(Stored, ARunOfFormat2GivesTheFiguresThatItsReleaseGave) {
  const fs::path stored = FABSCOPE_SOURCE_DIR "/tests/stored/format-2";
  const Finished done = fabscope({"analyze", stored / "run", "--json"});
  ASSERT_EQ(done.status, 0) << done.err;
  expect_to_hold(Json::parse(done.out), Json::parse(read_file(stored / "analysis.json")));
  EXPECT_EQ(fabscope({"plan", stored / "job.toml", "--np", "2"}).status, 0);
}

TEST_F(Stored, ASpoolOfRelease01IsSealedWhole) {
  ASSERT_EQ(fabscope({"analyze", folder / "unsealed"}).status, 0);
  // It holds 512 sends and 512 receives of 64 bytes, of which the cap has folded 448.
  const RawTrace trace{folder / "unsealed", 0};
  EXPECT_THAT(trace.numbers("totals/bytes"), ElementsAre(512 * 64, 512 * 64));
  EXPECT_EQ(trace.transfers().size(), 1024 - 448);
  EXPECT_EQ(trace.attribute("capped_transfers"), 448);
  EXPECT_EQ(trace.attribute("lost_records"), 0);
}

}  // namespace
}  // namespace fabscope::testing
