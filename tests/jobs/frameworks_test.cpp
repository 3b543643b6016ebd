// recordings.json has the collectives of 1 MiB or more that one rank of each real framework issued
// in a step, as kind, ranks, bytes and count. workloads/training/framework.h gives the versions.
#include "tests/jobs/support.h"

namespace fabscope::testing {
namespace {

class Frameworks : public Jobs {};

TEST_F(Frameworks, APlanHasWhatTheyWereRecordedToSend) {
  for (const std::string name : {"llama-3-8b.json", "llama-3-70b.json", "mixtral-8x7b.json"})
    write_file(scratch, name, read_file(FABSCOPE_SOURCE_DIR "/launch/examples/" + name));
  write_file(scratch, "qwen3-30b-a3b.json",
             R"({"model_type": "qwen3_moe", "num_hidden_layers": 48, "hidden_size": 2048,
                 "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128,
                 "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768,
                 "vocab_size": 151936})");
  const Json recordings = Json::parse(read_file(FABSCOPE_SOURCE_DIR "/tests/jobs/recordings.json"));
  ASSERT_GE(recordings.size(), 28);
  for (const Json& recording : recordings) {
    std::string line = recording["plan"];
    SCOPED_TRACE(line);
    line.insert(line.find("--model ") + 8, "SCRATCH/");
    // Bytes and calls, by kind and ranks.
    std::map<std::pair<std::string, int>, std::array<double, 2>> real, plan;
    const auto add = [](auto& sums, const Json& call) {
      auto& [bytes, calls] = sums[{call[0], call[1]}];
      bytes += call[2].get<double>() * call[3].get<double>();
      calls += call[3].get<double>();
    };
    for (const Json& call : recording["calls"]) add(real, call);
    const Json report = Json::parse(fabscope(arguments("plan training --json -n 1 " + line)).out);
    for (const Json& row : report["collectives"]) {
      if (row["size_bytes"] < 1 << 20 || row["group"].get<std::string>().ends_with("ward"))
        continue;
      add(plan, Json{row["collective"], row["ranks"], row["size_bytes"], row["iterations"]});
    }
    ASSERT_EQ(plan.size(), real.size());
    for (const auto& [key, sums] : real) {
      EXPECT_NEAR(plan[key][0], sums[0], 0.001 * sums[0]) << key.first;
      // DeepSpeed's prefetcher groups its gathers by their timing.
      if (line.find("deepspeed") == line.npos || key.first != "allgather") {
        EXPECT_NEAR(plan[key][1], sums[1], 0.03 * sums[1]) << key.first;
      }
    }
  }
}

TEST_F(Frameworks, TheOneThatFitsTheLayoutIsTakenAndNamed) {
  for (const auto& [layout, name] : {std::pair{"", "ddp"},
                                     {"--tp 2", "megatron"},
                                     {"--zero 1", "megatron"},
                                     {"--zero 2", "deepspeed"},
                                     {"--fsdp", "fsdp2"},
                                     {"--fsdp --pp 2", "torchtitan"}}) {
    const Json workload =
        planned(std::string{"training --model DENSE --np 4 "} + layout)["workloads"][0];
    EXPECT_EQ(workload["framework"], name);
    EXPECT_THAT(workload["summary"].get<std::string>(), HasSubstr("usual for this layout"));
  }
  EXPECT_THAT(refused("training --model DENSE --np 4 --framework ddp --zero 3"),
              HasSubstr("no ZeRO stage 3"));
  EXPECT_THAT(refused("training --model DENSE --np 4 --fsdp --dp-replicate 3"),
              HasSubstr("divisor of dp = 4"));
  EXPECT_THAT(refused("training --model DENSE --np 2 --pp 2 --stage-layers 3,4"),
              HasSubstr("add up to the 8"));
}

TEST_F(Frameworks, UnevenLoadsAndHybridShardsPlanAsTheyRun) {
  for (const std::string options :
       {"--tp 2 --ep 4 --etp 1 --sequence-parallel --routing zipf --dispatch-dtype fp8",
        "--tp 2 --ep 2 --sequence-parallel --routing token-drop --overlap --zero 1 --dp-replicate "
        "2",
        "--pp 2 --ep 4 --dedup node --node-size 2 --recompute full --stage-layers 0,8",
        "--framework torchtitan --ep 2 --dp-replicate 2 --tp 2 --model-keys "
        "tie_word_embeddings=true",
        "--framework deepspeed --zero 3 --pp 4 --model-keys tie_word_embeddings=true"}) {
    const std::string line =
        "training --model MOE --np 8 --iters 2 --context 16 --micro-batches 2 " + options;
    EXPECT_EQ(all_traffic(planned(line)), all_traffic(simulated(line))) << line;
  }
}

TEST_F(Frameworks, OverlapHidesTheExpertsTraffic) {
  // Each of the 2 x 8 x 4 AllToAll takes 1 ms, and a block's forward pass 10 ms.
  const std::string line =
      "training --model MOE --np 2 --ep 2 --context 32 --micro-batches 2 --iters 1 --compute 960ms "
      "--line-rate 32.768M";
  EXPECT_NEAR(simulated(line)["training"][0]["dimensions"]["ep"]["exposed_s"], 64e-3, 1e-6);
  EXPECT_NEAR(simulated(line + " --overlap")["training"][0]["dimensions"]["ep"]["exposed_s"], 0,
              1e-6);
}

}  // namespace
}  // namespace fabscope::testing
