#include "workloads/planning/prediction.h"

#include <fmt/format.h>

#include "tests/system/fixture.h"
#include "workloads/input/csv.h"

namespace fabscope::testing {
namespace {

const std::string examples = FABSCOPE_SOURCE_DIR "/launch/examples/";

class Predicted : public Programs {
 protected:
  static Json plan(const std::string& job) {
    const Finished done = fabscope(words("plan --json " + job));
    if (done.status != 0) throw std::runtime_error{done.err};
    return Json::parse(done.out);
  }

  /// The analysis of a log of a 4 GiB AllReduce on hosts of eight H100 with 400G.
  Json judge(int hosts, double busbw) {
    const int ranks = 8 * hosts;
    std::string log =
        "# nThread 1 nGpus 1 minBytes 4294967296 maxBytes 4294967296 step: 2(factor)\n";
    for (int rank = 0; rank < ranks; ++rank) {
      log += fmt::format(
          "#  Rank {0} Group 0 Pid {0} on node{1} device {2} [0x1b] NVIDIA H100 80GB HBM3\n", rank,
          rank / 8, rank % 8);
    }
    const double algbw = busbw / (2.0 * (ranks - 1) / ranks);
    const std::string figures =
        fmt::format("{:.0f} {:.2f} {:.2f} 0", 4294967.296 / algbw, algbw, busbw);
    log += fmt::format(
        "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
        "4294967296 1073741824 float sum -1 {0} {0}\n# Out of bounds values : 0 OK\n"
        "# Avg bus bandwidth : {1}\n",
        figures, busbw);
    const Finished done = fabscope(
        {"analyze", write_file(scratch, "all_reduce.log", log), "--line-rate=400G", "--json"});
    if (done.status != 0) throw std::runtime_error{done.err};
    return Json::parse(done.out);
  }
};

TEST_F(Predicted, KeepsNvlinksBytesOffTheNics) {
  // A ring for each of 4 rails: 2 x 15/16 x 4 GiB / 4 on each NIC.
  const Json report = plan("allreduce --np 16 --ranks-per-host 4 --line-rate 200G --size 4G -n 1");
  EXPECT_THAT(report["nic_traffic"][0]["sent_bytes"], Each(15LL << 27));
  EXPECT_NEAR(report["job"]["fabric_bound_jct_s"], (15LL << 27) * 8 / 200e9, 1e-9);
  EXPECT_NEAR(report["job"]["predicted_jct_s"], report["collectives"][0]["predicted"]["time_s"],
              1e-8);
}

TEST_F(Predicted, IsNeverBelowTheBoundAndGrowsWithSize) {
  for (const char* kind : {"allreduce", "allgather", "reducescatter", "alltoall", "broadcast"}) {
    for (const auto& [hosts, each] : {std::pair{2, 8}, {3, 4}, {17, 1}, {2, 72}}) {
      const Json report =
          plan(fmt::format("{} --np {} --ranks-per-host {} --line-rate 400G -b 16K -e 16G -f 4",
                           kind, hosts * each, each));
      double last = 0;
      for (const Json& row : report["collectives"]) {
        const double time = row["predicted"]["time_s"];
        EXPECT_GT(time, row["fabric_bytes_per_rank"].get<double>() * 8 / 400e9) << row;
        EXPECT_GT(time, std::exchange(last, time)) << row;
      }
      EXPECT_GT(report["job"]["predicted_jct_s"], report["job"]["fabric_bound_jct_s"]);
    }
  }
}

TEST(Algorithms, AreChosenBySizeAndHosts) {
  Hardware hardware = Hardware::with_nccl(BitRate{200e9}, parse_gpu("h100"));
  const auto chosen = [&](std::uint64_t size, int hosts) {
    return name_of(
        predict(Collective::allreduce, Bytes{size}, GroupShape::even(8 * hosts, hosts), hardware)
            .algorithm);
  };
  EXPECT_EQ(chosen(1 << 30, 1), "NVLS");
  EXPECT_EQ(chosen(1 << 30, 2), "NVLS_TREE");
  EXPECT_THAT(std::string{chosen(1 << 20, 64)}, ::testing::EndsWith("TREE"));
  EXPECT_EQ(chosen(1ULL << 34, 64), "RING");
  hardware.algorithms = Algorithms::parse("^Ring,NVLSTree");
  EXPECT_EQ(chosen(1ULL << 34, 64), "TREE");
}

TEST_F(Predicted, MatchesRealMachinesAndNoneBeatsItsBound) {
  const auto file = shared_data / "machines/measured-busbw.csv";
  if (!std::filesystem::exists(file)) GTEST_SKIP() << "the measurements are not in the repository";
  std::map<std::uint64_t, std::vector<double>> errors;
  CsvReader csv{file, read_file(file)};
  for (csv.next(); csv.next();) {
    const auto& cells = csv.cells();
    const Json report =
        plan(fmt::format("{} --np {} --ranks-per-host {} --line-rate {} --size {} -n 1", cells[5],
                         std::stoi(cells[1]) * std::stoi(cells[2]), cells[2], cells[3], cells[6]));
    const Json& predicted = report["collectives"][0]["predicted"];
    const double ratio = predicted["busbw_gbytes_per_s"].get<double>() / std::stod(cells[7]);
    if (cells[1] != "1") {
      EXPECT_GT(predicted["time_s"].get<double>() * ratio, report["job"]["fabric_bound_jct_s"]);
    }
    for (const std::uint64_t mib : {32, 256}) {
      if (cells[5] != "sendrecv" && std::stoull(cells[6]) >= mib << 20)
        errors[mib].push_back(std::abs(ratio - 1));
    }
  }
  for (const auto& [mib, most] : {std::pair{32, 0.15}, {256, 0.07}}) {
    std::vector<double>& all = errors.at(mib);
    std::ranges::sort(all);
    fmt::print("From {} MiB the median error of {} rows is {:.1f}%.\n", mib, all.size(),
               100 * all[all.size() / 2]);
    EXPECT_LE(all[all.size() / 2], most);
  }
}

TEST_F(Predicted, Llama405bTakesAboutMetasStep) {
  // The Llama 3 paper's table 4: 400 TFLOP/s on each of 16,384 GPUs, with 16 million tokens a step.
  // A token takes 6 FLOP a parameter, and causal attention 6 x layers x hidden x context.
  const double step_s = (6 * 405.85e9 + 6.0 * 126 * 16384 * 8192) * (1 << 24) / (400e12 * 16384);
  const Json training =
      plan(examples + "llama-3-405b-training.toml --np 16384 --line-rate 400G")["training"][0];
  const double predicted = training["predicted_step_time_s"];
  fmt::print("{:.2f} s, and Meta's {:.2f} s\n", predicted, step_s);
  EXPECT_NEAR(predicted / step_s, 1, 0.2);
  EXPECT_NEAR(training["tokens_per_s"], (1 << 24) / predicted, 1);
  EXPECT_EQ(training["fits_gpu_memory"], true);
}

TEST_F(Predicted, GivesOneStepTimeOnATopology) {
  const Json report = plan(examples + "llama-3-70b-training.toml --np 1024 -n 2 --topology " +
                           examples + "clos.toml");
  const double step = report["training"][0]["predicted_step_time_s"];
  EXPECT_NEAR(report["job"]["predicted_jct_s"], 2 * step, 1e-6);
  EXPECT_NEAR(report["what_if"]["job"][0]["predicted_jct_s"], 2 * step, 1e-6);
  EXPECT_LT(report["what_if"]["job"].back()["predicted_jct_s"], 2 * step);
}

TEST_F(Predicted, CountsBlockingExpertTraffic) {
  const auto training = [](const char* rate) {
    return plan(
        fmt::format("training --model {}deepseek-v3.json --np 1024 --pp 16 --ep 64 --zero 1 "
                    "--micro-batches 120 --ranks-per-host 8 --line-rate {}",
                    examples, rate))["training"][0];
  };
  const auto exposed = [](const Json& each) {
    return each["dimensions"]["ep"]["exposed_s"].get<double>();
  };
  const Json slow = training("200G"), fast = training("400G");
  EXPECT_NEAR(exposed(slow) / exposed(fast), 2, 0.15);
  EXPECT_GT(slow["predicted_step_time_s"],
            fast["predicted_step_time_s"].get<double>() + exposed(fast) / 2);
}

TEST_F(Predicted, NamesWhatItAssumesAndWhatDoesNotFit) {
  // Without ZeRO a GPU holds 18 bytes for each of its 70.6 / 2 billion parameters.
  const Json report =
      plan("training --np 16 --tp 2 --line-rate 400G --model " + examples + "llama-3-70b.json");
  EXPECT_EQ(report["setup"]["hosts"], 2);
  EXPECT_THAT(report["notes"].dump(), HasSubstr("assumes hosts of 8 GPUs"));
  EXPECT_EQ(report["training"][0]["fits_gpu_memory"], false);
  EXPECT_GT(report["training"][0]["gpu_memory_bytes"], 18 * 35.2e9);
  EXPECT_THAT(report["warnings"].dump(), HasSubstr("does not fit in GPU memory"));
}

TEST_F(Predicted, GivesAServicesLatenciesInVirtualTime) {
  const auto serving = [](const std::string& flags) {
    return plan(examples +
                "llama-3-70b-serving.toml --np 16 --requests 40 --token-time 10us "
                "--decode-time 20ms --prefix-cache 0 " +
                flags)["serving"][0];
  };
  const Json fast = serving("--line-rate 400G");
  EXPECT_NEAR(fast["itl_s"]["p50"], 0.020, 0.001);
  EXPECT_EQ(fast["slo_share"], 1);
  EXPECT_TRUE(fast["observation_point"].is_null());
  // A cache of 1.34 GB leaves over four NICs.
  const Json slow = serving("--line-rate 1G");
  EXPECT_GT(slow["ttft_s"]["p50"], 1.34e9 * 8 / 4e9);
  EXPECT_EQ(slow["slo_share"], 0);
}

TEST_F(Predicted, TakesAHugeSweepAndRefusesAHugeHost) {
  EXPECT_EQ(plan("allreduce --np 100000 --ranks-per-host 8 -b 1M -e 1G -f 2 --line-rate 400G")
                ["collectives"]
                    .size(),
            11);
  const Finished done = fabscope(words("plan allreduce --np 146 --ranks-per-host 73"));
  EXPECT_EQ(done.status, 2);
  EXPECT_THAT(done.err, HasSubstr("up to 72 GPUs"));
}

TEST_F(Predicted, SaysWhatWouldGiveALowFigure) {
  EXPECT_THAT(judge(4, 350)["shortfalls"], IsEmpty());
  for (const auto& [busbw, cause] : {std::pair{190.0, "half the NICs"},
                                     {100, "no GPUDirect"},
                                     {48, "one NIC"},
                                     {3, "TCP"},
                                     {90, "too few channels"}}) {
    const Json report = judge(4, busbw);
    ASSERT_EQ(report["shortfalls"].size(), 1) << busbw;
    EXPECT_THAT(report["shortfalls"][0]["causes"].dump(), HasSubstr(cause));
    EXPECT_EQ(report["shortfalls"][0]["causes"].dump().find("TCP") != std::string::npos,
              busbw < 10);
  }
}

TEST_F(Predicted, FindsAHealthyClustersLogNormal) {
  const auto file = shared_data / "nccl-tests/five-collectives-10-nodes.log";
  if (!std::filesystem::exists(file)) GTEST_SKIP() << "the log is not in the repository";
  EXPECT_THAT(fabscope({"analyze", file, "--line-rate=400G"}).out, ::testing::StartsWith("Normal"));
  EXPECT_THAT(fabscope({"analyze", file, "--line-rate=100G"}).out, Not(HasSubstr("Normal")));
}

}  // namespace
}  // namespace fabscope::testing
