// Jobs on pretended hosts with several rails. Bytes are held against the lab's own counters.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "launch/lab/lab.h"
#include "tests/cuda_double/launch.h"
#include "tests/system/fixture.h"
#include "workloads/input/csv.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;

class Rails : public Programs {
 protected:
  void SetUp() override {
    if (const auto why = without_lab()) GTEST_SKIP() << *why;
  }

  /// What the switches counted on each port, by the direction as they see it.
  [[nodiscard]] std::map<std::string, double> counted(const std::string& direction) const {
    const fs::path file = out / "switch-counters.csv";
    std::map<std::string, double> bytes;
    for (CsvReader csv{file, read_file(file)}; csv.next();) {
      const auto& cells = csv.cells();
      if (cells[3] == direction && cells[5] == "bytes") bytes[cells[2]] = std::stod(cells[6]);
    }
    return bytes;
  }

  /// The payload that the traces have on each NIC, numbered as its rank is.
  [[nodiscard]] std::vector<std::int64_t> traced(int ranks, int rails, int direction,
                                                 const std::string& phase = "") const {
    std::vector<std::int64_t> bytes(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      const RawTrace trace{out, rank};
      const auto names = trace.texts("devices/name");
      const auto devices = trace.numbers("transfers/device");
      const auto is_wanted = [&](const RawTrace::Transfer& transfer) {
        if (phase.empty()) return true;
        const RawTrace origin{out, static_cast<int>(transfer.origin)};
        return origin.texts("phases/name")
                   .at(origin.numbers("operations/phase").at(transfer.operation)) == phase;
      };
      for (std::size_t i = 0; const RawTrace::Transfer& transfer : trace.transfers()) {
        const int rail = std::stoi(names.at(devices[i++]).substr(4));
        EXPECT_NE(transfer.peer / rails, rank / rails) << "a host's own traffic is on the fabric";
        if (transfer.direction == direction && is_wanted(transfer))
          bytes[rank / rails * rails + rail] += transfer.bytes;
      }
    }
    return bytes;
  }

  /// Headers, acknowledgements and connecting come on top of the payload, and on the first rail
  /// NCCL's bootstrap.
  void expect_traces_to_match_counters(int ranks, int rails, double bootstrap_bytes = 0) const {
    for (const auto& [direction, at_switch] : {std::pair{0, "rx"}, std::pair{1, "tx"}}) {
      const auto counters = counted(at_switch);
      std::vector<double> excess;
      for (int nic = 0; const std::int64_t bytes : traced(ranks, rails, direction)) {
        const auto payload = static_cast<double>(bytes);
        const double counter = counters.at(fmt::format("port{}", nic));
        EXPECT_GT(payload, 0);
        EXPECT_GE(counter, payload);
        EXPECT_LT(counter, 1.03 * payload + 30e3 + (nic % rails == 0 ? bootstrap_bytes : 0)) << nic;
        excess.push_back(100 * (counter / payload - 1));
        ++nic;
      }
      fmt::print("The counters exceed the traces by {:.1f}%.\n", fmt::join(excess, ", "));
      for (int host = 0; host < ranks / rails; ++host) {
        EXPECT_EQ(counters.at(fmt::format("mgmt{}", host)), 0);
      }
    }
  }

  static void expect_right_data(const Json& report) {
    EXPECT_THAT(report["collectives"], Not(IsEmpty()));
    for (const Json& row : report["collectives"]) EXPECT_EQ(row["wrong"], 0) << row;
  }
};

TEST_F(Rails, ShareARingAllReduceEvenly) {
  const Json report =
      run_job(words("allreduce --np 8 --ranks-per-host 4 --lab 400M --size 8M -n 1 -w 0 -c 0"));
  EXPECT_EQ(report["setup"]["hosts"], 2);
  // 2 (n - 1) / n of 8 MiB leaves each host, over four NICs.
  EXPECT_THAT(traced(8, 4, 0), Each(14 * (1 << 20) / 4));
  expect_traces_to_match_counters(8, 4);
}

TEST_F(Rails, CarryEveryWorkloadRightlyThoughNotJoined) {
  expect_right_data(
      run_job({every_workload(scratch, "14M"), "--np=9", "--ranks-per-host=3", "--lab=2G"}));
}

TEST_F(Rails, AreReachedThroughTheLocalRankOnThem) {
  run_job(words("alltoall --np 4 --ranks-per-host 2 --lab 400M --size 4M -n 1 -w 0 -c 0"));
  for (int rank = 0; rank < 4; ++rank) {
    std::map<std::pair<int, int>, std::int64_t> sent;
    for (const RawTrace::Transfer& transfer : RawTrace{out, rank}.transfers()) {
      if (transfer.direction == 0) sent[{transfer.origin, transfer.peer}] += transfer.bytes;
    }
    // Its own share and its neighbour's, both to the other host's rank on its rail.
    EXPECT_EQ(sent, (decltype(sent){{{rank, rank ^ 2}, 1 << 20}, {{rank ^ 1, rank ^ 2}, 1 << 20}}));
  }
  expect_traces_to_match_counters(4, 2);
}

TEST_F(Rails, CarryTheFabricTests) {
  std::string job = "size = '64K'\niters = 2\n";
  for (const char* name : {"permutation", "all-pairs", "incast", "bisection", "latency"}) {
    job += fmt::format("[[phase]]\nworkload = '{}'\n", name);
  }
  const Json report = run_job(
      {write_file(scratch, "job.toml", job), "--np=6", "--ranks-per-host=2", "--lab=400M", "-T20"});
  expect_right_data(report);
  for (int rank = 0; rank < 6; ++rank) {
    for (const RawTrace::Transfer& transfer : RawTrace{out, rank}.transfers()) {
      ASSERT_EQ(transfer.origin, rank);
      ASSERT_EQ(transfer.peer % 2, rank % 2);
    }
  }
}

TEST_F(Rails, ReachEachOtherOnlyOverSpines) {
  const Command job = words("permutation --np 4 --ranks-per-host 2 --lab 400M -n 2 --cross-rails");
  const Finished apart = run(run_command(job));
  EXPECT_EQ(apart.status, 1);
  EXPECT_THAT(apart.err, AllOf(HasSubstr("rail0 of host0 (rank 0) cannot reach rail1 of host1"),
                               HasSubstr("leave out --cross-rails")));
  EXPECT_FALSE(fs::exists(out / "rank-00000.h5"));

  expect_right_data(run_job(join({job, {"--leaf-spine", "spines=1"}})));
  EXPECT_GT(counted("tx").at("down0"), 4 << 20);
}

TEST_F(Rails, AreTriedBeforeAnythingIsMeasured) {
  const Finished done = run(run_command(
      words("allreduce --np 6 --ranks-per-host 2 --lab 400M --fault loss:rank=3,percent=100")));
  EXPECT_EQ(done.status, 1);
  EXPECT_THAT(done.err, AllOf(HasSubstr("rail1 of host1 (rank 3) cannot reach"),
                              HasSubstr("2 of the 6 paths")));
  EXPECT_FALSE(fs::exists(out / "rank-00000.h5"));
}

TEST_F(Rails, AreScreenedHostByHost) {
  const Finished done =
      fabscope(join({words("suite screen --np 6 --ranks-per-host 2 --lab 100M --size 1M -n 2 -w 0 "
                           "--slow-below 30% --fault slow-link:rank=5,rate=10M --json --out"),
                     {out}}));
  ASSERT_EQ(done.status, 0) << done.err;
  EXPECT_THAT(done.err, HasSubstr("ports: rail0, rail1"));
  const Json hosts = Json::parse(done.out)["hosts"];
  ASSERT_EQ(hosts.size(), 3);
  EXPECT_EQ(hosts[0]["verdict"], "healthy");
  EXPECT_EQ(hosts[2]["host"], "host2");
  EXPECT_EQ(hosts[2]["verdict"], "slow");
  EXPECT_EQ(hosts[2]["slowest_port"], "rail1");
}

TEST_F(Rails, ASlowOneIsFoundAndComparedThoughATimedTrialEndsNoLater) {
  // The window keeps a link busy while its ranks wait for a CPU.
  const Command job =
      words("throughput --np 6 --ranks-per-host 3 --lab 100M --size 64K --window 8 --duration 2s");
  run_job(job);
  const fs::path healthy = scratch.path() / "healthy";
  fs::rename(out, healthy);
  const Json report = run_job(join({job, {"--fault", "slow-link:rank=4,rate=25M"}}));
  ASSERT_THAT(report["findings"], Not(IsEmpty()));
  EXPECT_EQ(report["findings"][0]["cause"], "slow_link");
  EXPECT_EQ(report["findings"][0]["device"], "rail1");
  // At a quarter of the rate the flow loses up to three quarters of its time, and the JCT next to
  // none.
  EXPECT_THAT(report["findings"][0]["lost_s"].get<double>() / report["job"]["jct_s"].get<double>(),
              AllOf(::testing::Gt(0.25), ::testing::Lt(0.9)));
  EXPECT_EQ(fabscope({"compare", healthy, out, "--threshold", "50%"}).status, 3);
}

TEST_F(Programs, HostsMustBeWholeAndInTheLab) {
  for (const auto& [flags, cause] :
       {std::pair{"--np 6 --lab 1G", "do not fill hosts of 4"}, std::pair{"--np 8", "Add --lab"}}) {
    const Finished done =
        run(run_command(words(fmt::format("allreduce --ranks-per-host 4 {}", flags))));
    EXPECT_EQ(done.status, 2);
    EXPECT_THAT(done.err, HasSubstr(cause));
  }
}

#ifdef FABSCOPE_HAS_CUDA_DOUBLE
class RailsWithGpus : public Rails {
 protected:
  void SetUp() override {
    if (const auto why = without_nccl(22800)) GTEST_SKIP() << *why;
    Rails::SetUp();
  }

  static Command on_double(int rails) {
    return cuda_double::mpirun_exports(
        {.gpus_per_host = rails, .links = cuda_double::Links::rails});
  }

  /// NCCL's own rings and PXN choose the rails.
  void expect_nccl_to_use_every_rail(int rails) {
    const std::string job = write_file(scratch, "job.toml", R"(size = "8M"
iters = 1
warmup = 0
[[phase]]
workload = "allreduce"
[[phase]]
workload = "alltoall"
)");
    const int ranks = 2 * rails;
    const Command command =
        run_command(words(fmt::format("{} --backend nccl --np {} --ranks-per-host {} --lab 200M",
                                      job, ranks, rails)),
                    join({on_double(rails), {"-x", fmt::format("NCCL_MAX_NCHANNELS={}", rails)}}));
    const Finished done = Process{command}.wait(std::chrono::minutes{20});
    ASSERT_EQ(done.status, 0) << done.err;
    const Json report = Json::parse(done.out);
    expect_right_data(report);
    // A ring's bytes leave a host over all its NICs; half of each rank's AllToAll leaves it.
    const std::int64_t size = 8 << 20;
    const std::int64_t expected = 2 * size * (ranks - 1) / ranks / rails + size / 2;
    for (const std::int64_t bytes : traced(ranks, rails, 0))
      EXPECT_NEAR(bytes, expected, 0.01 * expected);
    // In the bootstrap every rank hears from every other.
    expect_traces_to_match_counters(ranks, rails, 3e3 * ranks * ranks);
  }

  /// Phase by phase. NCCL runs two channels on each rail, as it does on hardware.
  void expect_the_plans_bytes(int hosts, int rails, cuda_double::Algorithm algorithm) {
    const bool is_tree = algorithm == cuda_double::Algorithm::tree;
    std::string file = "size = '8M'\niters = 1\nwarmup = 0\ncheck = 0\n";
    for (const char* name :
         is_tree ? std::vector{"allreduce"}
                 : std::vector{"allreduce", "allgather", "alltoall", "sendrecv", "broadcast"})
      file += fmt::format("[[phase]]\nworkload = '{}'\n", name);
    const Command job =
        words(fmt::format("{} --backend nccl --np {} --ranks-per-host {} --line-rate 1G",
                          write_file(scratch, "job.toml", file), hosts * rails, rails));
    std::filesystem::remove_all(out);
    const Command machine = cuda_double::mpirun_exports(
        {.gpus_per_host = rails, .links = cuda_double::Links::rails, .algorithm = algorithm});
    const Finished done =
        Process{
            run_command(join({job, {"--lab=1G", "-T600"}}),
                        join({machine, {"-x", fmt::format("NCCL_MAX_NCHANNELS={}", 2 * rails)}}))}
            .wait(std::chrono::minutes{20});
    ASSERT_EQ(done.status, 0) << done.err;
    const Json plan = Json::parse(run(join({{"env", is_tree ? "NCCL_ALGO=Tree" : "NCCL_ALGO=Ring",
                                             program("fabscope"), "plan", "--json"},
                                            job}))
                                      .out);
    ASSERT_EQ(plan["nic_traffic"].size(), is_tree ? 1 : 5);
    for (const Json& planned : plan["nic_traffic"])
      EXPECT_EQ(Json(traced(hosts * rails, rails, 0, planned["phase"])), planned["sent_bytes"])
          << planned["phase"];
  }
};

TEST_F(RailsWithGpus, AreAllUsedByNccl) { expect_nccl_to_use_every_rail(2); }

TEST_F(RailsWithGpus, LongTwoHostsOfEightAreAllUsedByNccl) { expect_nccl_to_use_every_rail(8); }

TEST_F(RailsWithGpus, LongTwoHostsOfEightSendThePlansBytes) {
  expect_the_plans_bytes(2, 8, cuda_double::Algorithm::ring);
  expect_the_plans_bytes(2, 8, cuda_double::Algorithm::tree);
}

TEST_F(RailsWithGpus, LongFourHostsOfFourSendThePlansBytes) {
  expect_the_plans_bytes(4, 4, cuda_double::Algorithm::ring);
  expect_the_plans_bytes(4, 4, cuda_double::Algorithm::tree);
}

TEST_F(RailsWithGpus, CarryGpuMemoryWithoutNccl) {
  const Json report = run_job(
      {every_workload(scratch, "1M"), "--np=4", "--ranks-per-host=2", "--lab=1G", "--memory=gpu"},
      on_double(2));
  expect_right_data(report);
  EXPECT_EQ(report["setup"]["backend"], "host");
  EXPECT_EQ(report["setup"]["gpu"], "CUDA test double");
}

TEST_F(RailsWithGpus, AreTestedOnGpuMemoryIfTheNicsReachIt) {
  const auto started = [&](const std::string& flags, const Command& machine) {
    fs::remove_all(out);
    return fabscope(join(
        {words("run throughput --np 4 -n 1 --lab 1G " + flags), {"--out", out, "--"}, machine}));
  };
  const Finished direct = started("--ranks-per-host 2", on_double(2));
  EXPECT_EQ(direct.status, 0);
  EXPECT_THAT(direct.err, HasSubstr("on the host backend, over tcp, in GPU memory"));

  const Finished staged = started("", on_cuda_double());
  EXPECT_EQ(staged.status, 0);
  EXPECT_THAT(staged.err, HasSubstr("in host memory: rail0 of host0 cannot reach GPU memory"));
  const Finished refused = started("--memory gpu", on_cuda_double());
  EXPECT_EQ(refused.status, 2);
  EXPECT_THAT(refused.err, HasSubstr("--memory: rail0 of host0 cannot reach GPU memory"));
}
#endif

}  // namespace
}  // namespace fabscope::testing
