#include <fmt/format.h>

#include <random>

#include "tests/jobs/support.h"

namespace fabscope::testing {
namespace {

class Training : public Jobs {
 protected:
  /// What rank 0 sends in one step of 3 micro-batches of 32 tokens.
  std::map<std::string, std::int64_t> sent(const std::string& options) {
    std::map<std::string, std::int64_t> bytes;
    for (const auto& [name, entry] :
         all_traffic(planned("training --iters 1 --context 32 --micro-batches 3 " + options))) {
      bytes[name] = entry["sent_bytes"][0];
    }
    return bytes;
  }
};

using Sent = std::map<std::string, std::int64_t>;
constexpr std::int64_t weights = 2 * 328'768;      // In BF16.
constexpr std::int64_t activations = 2 * 32 * 64;  // Of a micro-batch.

TEST_F(Training, ZeroStagesSendWhatTheirPaperSays) {
  // A ring's AllReduce sends 2 (n - 1) / n of its size, and the other two half of that.
  const std::int64_t lap = weights * 3 / 4;
  EXPECT_EQ(sent("--model DENSE --np 4"), (Sent{{"allreduce on dp", 2 * lap}}));
  EXPECT_EQ(sent("--model DENSE --np 4 --grad-dtype float --bucket-size 64K"),
            (Sent{{"allreduce on dp", 4 * lap}}));
  EXPECT_EQ(sent("--model DENSE --np 4 --zero 1 --grad-dtype bf16"),
            (Sent{{"reducescatter on dp", lap}, {"allgather on dp", lap}}));
  EXPECT_EQ(sent("--model DENSE --np 4 --zero 2"),
            (Sent{{"allreduce on dp", 6 * lap}, {"allgather on dp", lap}}));
  EXPECT_EQ(sent("--model DENSE --np 4 --fsdp --reshard backward --grad-dtype bf16"),
            (Sent{{"reducescatter on dp", 3 * lap}, {"allgather on dp", 3 * lap}}));
  EXPECT_EQ(sent("--model DENSE --np 4 --fsdp --reshard step --no-sync"),
            (Sent{{"reducescatter on dp", 2 * lap}, {"allgather on dp", lap}}));
}

TEST_F(Training, ModelParallelismSendsActivations) {
  const std::int64_t laps = 3 * 8 * 4;  // Micro-batches, layers, and two in each direction.
  const std::int64_t ends = 3 * 2;      // The embedding's and the head's.
  const std::int64_t loss = 3 * 3 * 32 * 4;
  EXPECT_EQ(sent("--model DENSE --np 2 --tp 2"),
            (Sent{{"allreduce on tp", (laps + ends) * activations + loss}}));
  EXPECT_EQ(sent("--model DENSE --np 2 --tp 2 --sequence-parallel"),
            (Sent{{"allgather on tp", (laps + ends) * 3 / 2 * activations / 2},
                  {"reducescatter on tp", (laps + ends) * activations / 2},
                  {"allreduce on tp", loss + 17 * 64 * 4}}));
  EXPECT_EQ(sent("--model DENSE --np 2 --pp 2").at("activations on pp-forward"), 3 * activations);
  const std::int64_t half_cache = 3 * 8 * 32 * 128 / 2;
  EXPECT_EQ(sent("--model DENSE --np 2 --cp 2"), (Sent{{"allgather on cp", 2 * half_cache},
                                                       {"reducescatter on cp", half_cache},
                                                       {"allreduce on dp", 2 * weights}}));
  // Each token goes to 2 experts, half of them on the other rank. Each rank holds 4 of a layer's.
  const std::int64_t expert = 2 * 24'576;
  EXPECT_EQ(sent("--model MOE --np 4 --ep 2 --grad-dtype bf16"),
            (Sent{{"alltoall on ep", laps * activations},
                  {"allreduce on edp", 8 * 4 * expert},
                  {"allreduce on dp", (weights - 8 * expert + 8 * 2 * 512) * 3 / 2}}));
}

TEST_F(Training, TheLastStageHoldsACopyOfATiedEmbedding) {
  Json config = Json::parse(read_file(scratch.path() / "DENSE"));
  config["tie_word_embeddings"] = true;
  write_file(scratch, "tied.json", config.dump());
  const auto gradients = [&](const std::string& options) {
    return traffic(planned("training --iters 1 " + options), "allreduce", "dp")["sent_bytes"];
  };
  EXPECT_EQ(gradients("--np 4 --pp 2 --model SCRATCH/tied.json"),
            gradients("--np 4 --pp 2 --model DENSE"));
  EXPECT_EQ(sent("--np 2 --pp 2 --model SCRATCH/tied.json").at("allreduce on pp-embedding"),
            4 * 16'384);
  EXPECT_EQ(gradients("--np 2 --model SCRATCH/tied.json")[0], weights - 2 * 16'384);
}

TEST_F(Training, AWhatIfsBoundKeepsTheBubbleAndWhatBlocks) {
  write_file(scratch, "clos.toml", "line-rate = '32.768M'\nranks-per-leaf = 4\nspines = 1\n");
  const auto bound = [&](const std::string& options) {
    const Finished done =
        fabscope(arguments("plan training --json --model DENSE --context 32 --compute 1s --iters 1 "
                           "--micro-batches 1 --topology SCRATCH/clos.toml " +
                           options));
    const Json plan = Json::parse(done.out);
    EXPECT_THAT(plan["notes"].dump(), Not(HasSubstr("one host")));
    return plan["what_if"]["job"].back()["jct_bound_s"].get<double>();
  };
  // One micro-batch, and two hops of 1 ms. The last AllReduce of 8 bytes adds 2 us.
  EXPECT_NEAR(bound("--np 4 --tp 2 --pp 2 --ranks-per-host 2"), 2.002, 3e-6);
  // Each AllReduce takes 1 ms, and each of the loss's a 32nd of that.
  EXPECT_NEAR(bound("--np 2 --tp 2 --ranks-per-host 1"), 1 + (34 + 3.0 / 32) * 1e-3, 1e-6);
}

TEST_F(Training, TheBubbleIsThatOfItsSchedule) {
  for (const auto [p, m, v] :
       {std::array{4, 8, 1}, {8, 3, 1}, {2, 1, 1}, {4, 8, 2}, {2, 6, 4}, {4, 4, 2}}) {
    const std::string line = fmt::format(
        "training --model DENSE --np {0} --pp {0} --micro-batches {1} --virtual-stages {2} "
        "--compute 1s",
        p, m, v);
    const double bubble = (p - 1.0) / (v * m + p - 1);
    EXPECT_NEAR(planned(line)["training"][0]["pipeline_bubble"], bubble, 1e-6) << line;
    const Json run = simulated(line)["training"][0];
    EXPECT_NEAR(run["step_time_s"]["max"], 1 / (1 - bubble), 1e-6) << line;
    EXPECT_NEAR(run["dimensions"]["pp"]["exposed_s"], 1 / (1 - bubble) - 1, 1e-6) << line;
  }
}

TEST_F(Training, TheBoundHoldsTheBubbleAndTheRooflineDoesNot) {
  // Two stages with one micro-batch take turns, and each hop's 4,096 bytes take 1 ms.
  const Json job = planned(
      "training --model DENSE --np 2 --pp 2 --micro-batches 1 --context 32 --compute 1s --iters 3 "
      "--line-rate 32.768M")["job"];
  EXPECT_NEAR(job["fabric_bound_jct_s"], 3 * 2.002, 1e-4);
  EXPECT_NEAR(job["roofline_jct_s"], 3 * 1.001, 1e-4);
}

TEST_F(Training, OverlappedBucketsAreExposedOnlyAtTheEnd) {
  // The gradients take 0.1 s on the wire. The first layer's and the embedding's come last.
  const std::string line = fmt::format(
      "training --model DENSE --np 2 --compute 3s --line-rate {} --bucket-size ", weights * 80);
  const auto exposed = [&](const char* bucket) {
    return simulated(line + bucket)["training"][0]["dimensions"]["dp"];
  };
  EXPECT_NEAR(exposed("1M")["exposed_s"], 0.1, 1e-6);
  EXPECT_NEAR(exposed("1K")["exposed_s"], 0.1 * 2 * (36'992 + 16'384) / weights, 2e-4);
  EXPECT_NEAR(exposed("1K")["busbw_gbytes_per_s"], weights * 10 / 1e9, 1e-6);
}

TEST_F(Training, DerivesComputeFromFlops) {
  // Six for each weight but the embedding and the last norm, and 6 x 128 for each of 16 earlier
  // tokens.
  const double flops = 32 * (6.0 * (8 * 36'992 + 16'384) + 8 * 16 * 6 * 128);
  const Json plan =
      planned("training --model DENSE --np 2 --tp 2 --context 32 --flops 1G --iters 1 --scale 1/4");
  EXPECT_NEAR(plan["job"]["compute_s"], flops / 1e9 / 2 / 4, 1e-7);
  EXPECT_EQ(traffic(plan, "allreduce", "tp")["sent_bytes"][0], (34 * activations + 3 * 32 * 4) / 4);
  EXPECT_THAT(plan["warnings"].dump(), HasSubstr("SCALED"));
}

TEST_F(Training, TheHeadComputesOnTheLastStage) {
  // This head has more weights than 3 layers.
  const auto bubble = [&](const std::string& layers) {
    return planned(
               "training --model DENSE --model-keys vocab_size=2400 --np 2 --pp 2 --context 1 "
               "--flops 1G --stage-layers " +
               layers)["training"][0]["pipeline_bubble"]
        .get<double>();
  };
  EXPECT_LT(bubble("6,2"), bubble("4,4"));
}

TEST_F(Training, RanksFollowMegatronsOrderOrKeepToRails) {
  const std::string line =
      "training --model DENSE --np 16 --tp 2 --pp 4 --ranks-per-host 4 --iters 1";
  const Json megatron = planned(line);
  // A host holds a whole stage, so only the pipeline's traffic leaves it.
  EXPECT_TRUE(traffic(megatron, "allreduce", "tp").is_null());
  EXPECT_TRUE(traffic(megatron, "allreduce", "dp").is_null());
  const Json flat = planned(line.substr(0, line.find("--ranks-per-host")));
  EXPECT_GT(traffic(flat, "allreduce", "tp")["matrix_bytes"][4][5], 0);
  EXPECT_GT(traffic(flat, "allreduce", "dp")["matrix_bytes"][4][6], 0);
  EXPECT_GT(traffic(megatron, "activations", "pp-forward")["matrix_bytes"][4][8], 0);
  int between_hosts = 0;
  for (const auto& [name, entry] : all_traffic(planned(line + " --placement rail"))) {
    for (int pair = 0; pair < 256 && name != "allreduce on pp"; ++pair) {
      const auto [from, to] = std::div(pair, 16);
      if (entry["matrix_bytes"][from][to] == 0 || from / 4 == to / 4) continue;
      ++between_hosts;
      EXPECT_EQ(from % 4, to % 4) << name;
    }
  }
  EXPECT_EQ(between_hosts, 16 + 2 * 4);  // Each rank's dp ring, and the middle hop both ways.
}

TEST_F(Training, NoLayoutDeadlocksAndOnePipelineStandsForAll) {
  std::mt19937 random{5};
  const auto pick = [&](std::initializer_list<int> values) {
    return std::data(values)[random() % values.size()];
  };
  for (int trial = 0; trial < 60; ++trial) {
    const int tp = pick({1, 2}), pp = pick({1, 2, 3, 4}), cp = pick({1, 1, 2}),
              dp = pick({1, 2, 3});
    const int chunks = pp > 1 ? pick({1, 2}) : 1;
    const std::string line = fmt::format(
        "training --model MOE --iters 2 --context 16 --line-rate 1G --np {} --tp {} --pp {} --cp "
        "{} --ep {} --zero {} --virtual-stages {} "
        "--micro-batches {} --ranks-per-host {} --placement {} {}",
        tp * pp * cp * dp, tp, pp, cp, dp * cp % 2 == 0 ? pick({1, 2}) : 1, pick({0, 1, 2, 3}),
        chunks, pick({1, 2, 3}) * (chunks > 1 ? pp : 1), tp * pick({1, pp}),
        pick({0, 1}) ? "rail" : "megatron", pick({0, 1}) ? "--sequence-parallel" : "");
    const Json run = simulated(line);
    const Json plan = planned(line);
    ASSERT_EQ(all_traffic(plan), all_traffic(run)) << line;
    for (const char* key : {"roofline_jct_s", "fabric_bound_jct_s", "compute_s"}) {
      EXPECT_NEAR(plan["job"][key], run["job"][key], 1e-9) << key << " of " << line;
    }
    // The planner lets collectives overlap freely on a port, so only the bound knows of its bytes.
    std::map<std::pair<std::string, std::size_t>, double> port_s;
    double max_s = run["job"]["jct_s"];
    for (const Json& entry : run["traffic"]) {
      for (const char* way : {"sent_bytes", "received_bytes"}) {
        for (std::size_t rank = 0; const double bytes : entry[way])
          max_s = std::max(max_s, port_s[{way, rank++}] += 8 * bytes / 1e9);
      }
    }
    EXPECT_LE(run["job"]["fabric_bound_jct_s"], max_s + 1e-7) << line;
  }
}

TEST_F(Training, RefusesALayoutWithTheNearestThatWorks) {
  EXPECT_THAT(refused("training --model DENSE --np 8 --dp 3 --tp 2"),
              AllOf(HasSubstr("--dp 4 --tp 2 --pp 1"), HasSubstr("--np 6")));
  EXPECT_THAT(refused("training --model DENSE --np 12 --tp 3"),
              AllOf(HasSubstr("8 attention heads"), HasSubstr("--dp 3 --tp 4")));
  EXPECT_THAT(refused("training --model DENSE --np 16 --pp 16"),
              AllOf(HasSubstr("8 layers"), HasSubstr("--pp 8")));
  EXPECT_THAT(refused("training --model DENSE --np 2 --ep 2"),
              HasSubstr("needs a model with experts"));
  EXPECT_THAT(
      refused("training --model DENSE --np 4 --pp 4 --schedule interleaved --micro-batches 6"),
      AllOf(HasSubstr("such as 8"), HasSubstr("--pp 2")));
  EXPECT_THAT(refused("training --model DENSE --np 2 --scale 64"), HasSubstr("1/64"));
  write_file(
      scratch, "new.json",
      R"({"model_type": "novel", "num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 8})");
  EXPECT_THAT(refused("training --model SCRATCH/new.json --np 2"),
              HasSubstr("'novel' are not known"));
}

TEST_F(Training, BuffersThatDoNotFitAreRefusedWithAScaleThatDoes) {
  const std::string line =
      "training --model DENSE --np 2 --tp 2 --context 134217728 --micro-batch-size 4096";
  const Finished done = run(run_command(arguments(line)));
  EXPECT_EQ(done.status, 2);
  EXPECT_FALSE(std::filesystem::exists(out));
  const std::size_t hint = done.err.find("--scale 1/");
  ASSERT_NE(hint, std::string::npos) << done.err;
  const Job smaller = job(line + " " + done.err.substr(hint, done.err.find('.', hint) - hint));
  EXPECT_LT(smaller.workloads.front()->memory_per_rank().count,
            sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 2);
}

TEST_F(Training, TheShippedWorkloadFilesPlan) {
  for (const auto& [name, ranks] : {std::pair{"llama-3-70b-training", 64},
                                    {"llama-3-405b-training", 16384},
                                    {"mixtral-8x7b-training", 32},
                                    {"deepseek-v3-moe", 32},
                                    {"llama-3-70b-serving", 16}}) {
    const std::string file = fmt::format(FABSCOPE_SOURCE_DIR "/launch/examples/{}.toml", name);
    const Finished done = fabscope({"plan", file, "--np", std::to_string(ranks)});
    EXPECT_EQ(done.status, 0) << done.err;
    EXPECT_THAT(done.out, HasSubstr("S_fabric"));
  }
}

}  // namespace
}  // namespace fabscope::testing
