#include <fmt/format.h>

#include <random>

#include "tests/jobs/support.h"
#include "workloads/serving/requests.h"

namespace fabscope::testing {
namespace {

using serving::read_request_trace;

class Serving : public Jobs {
 protected:
  /// Requests as Mooncake's lines: milliseconds, input and output tokens, and hashes.
  void write_trace(std::initializer_list<std::tuple<int, int, int, const char*>> requests) {
    std::string text;
    for (const auto& [time, input, output, hashes] : requests) {
      text += fmt::format(
          R"({{"timestamp": {}, "input_length": {}, "output_length": {}, "hash_ids": [{}]}})"
          "\n",
          time, input, output, hashes);
    }
    write_file(scratch, "trace", text);
  }

  Json serve(const std::string& options) {
    return simulated("serving --model DENSE --request-trace SCRATCH/trace " +
                     options)["serving"][0];
  }
};

TEST_F(Serving, SplitsTtftIntoItsParts) {
  // A prefill takes 8 ms, and each of its 8 layers 2 ms to send. The second request waits for the
  // first.
  write_trace({{0, 1000, 3, ""}, {0, 1000, 3, ""}});
  const Json result =
      serve("--np 2 --token-time 8us --decode-time 0.992ms --line-rate 512M --slo-ttft 20ms");
  EXPECT_NEAR(result["ttft_queue_s"]["max"], 8e-3, 1e-8);
  EXPECT_NEAR(result["ttft_prefill_s"]["mean"], 8e-3, 1e-8);
  EXPECT_NEAR(result["ttft_transfer_s"]["p50"], 1e-3 + 16e-3 - 8e-3, 1e-8);
  EXPECT_NEAR(result["ttft_transfer_s"]["max"], 1e-3 + 32e-3 - 16e-3, 1e-8);
  EXPECT_NEAR(result["ttft_decode_start_s"]["mean"], 1e-3, 1e-8);
  EXPECT_NEAR(result["ttft_s"]["max"], 34e-3, 1e-8);
  EXPECT_NEAR(result["kv_transfer_s"]["mean"], 16e-3, 1e-8);
  EXPECT_NEAR(result["itl_s"]["max"], 1e-3, 1e-8);
  EXPECT_NEAR(result["output_tokens_per_s"], 6 / 36e-3, 1e-3);
  EXPECT_NEAR(result["tokens_per_s_per_gpu"], 6 / 36e-3, 1e-3) << "one GPU decodes";
  EXPECT_TRUE(result["itl_fabric_s"].is_null());
  EXPECT_NEAR(result["input_tokens_per_s"], 2000 / 36e-3, 1e-1);
  EXPECT_EQ(result["slo_share"], 0.5);
}

TEST_F(Serving, TheFabricsShareOfTheItlIsTheExpertsTraffic) {
  write_trace({{0, 10, 20, ""}, {0, 10, 20, ""}});
  const Json result = simulated(
      "serving --model MOE --request-trace SCRATCH/trace --np 4 --prefill 2 --decode-tp 2 "
      "--dp-attention "
      "--token-time 0 --decode-time 10ms --line-rate 1M")["serving"][0];
  EXPECT_GT(result["itl_fabric_s"], 1e-3);
  EXPECT_NEAR(result["itl_fabric_s"], result["itl_s"]["p50"].get<double>() - 10e-3, 1e-3);
}

TEST_F(Serving, ASlowSystemDoesNotSlowItsLoad) {
  write_trace({{0, 1000, 1, ""}, {1, 1000, 1, ""}, {2, 1000, 1, ""}});
  EXPECT_NEAR(serve("--np 2 --token-time 1ms")["ttft_queue_s"]["max"], 2 - 0.002, 1e-8);
}

TEST_F(Serving, BatchesContinuouslyAndPreemptsWhenFull) {
  write_trace({{0, 10, 10, ""}, {15, 10, 10, ""}});
  const std::string options = "--np 2 --token-time 0 --decode-time 10ms";
  EXPECT_NEAR(serve(options)["duration_s"], 0.12, 1e-8);  // The second joins at the third step.
  EXPECT_NEAR(serve(options + " --max-batch 1")["duration_s"], 0.2, 1e-8);
  // After six steps they hold 16 and 14 tokens. The second then waits out the first's last four.
  const Json full = serve(options + " --kv-capacity 30");
  EXPECT_EQ(full["preempted"], 1);
  EXPECT_NEAR(full["itl_s"]["max"], 0.05, 1e-8);
  EXPECT_NEAR(full["output_tokens_per_s"], 20 / 0.16, 1e-5);
  EXPECT_NEAR(full["inference_goodput_tokens_per_s"], 10 / 0.16, 1e-5);
}

TEST_F(Serving, SpeculationMakesTheExpectedTokensPerStep) {
  write_trace({{0, 10, 15'000, ""}});
  const Json result =
      serve("--np 2 --token-time 0 --decode-time 1s --speculate 3 --acceptance 0.5");
  EXPECT_NEAR(result["output_tokens_per_s"], 1 + 0.5 + 0.25 + 0.125, 0.04);
}

TEST_F(Serving, RoutesToWhereThePrefixIs) {
  write_trace({{0, 1100, 1, "1, 2, 3"},
               {1000, 1100, 1, "1, 2, 4"},
               {2000, 600, 1, "5, 6"},
               {3000, 600, 1, "5, 6"}});
  const std::string options = "--np 4 --token-time 1us --prefix-cache ";
  const Json aware = serve(options + "10000");
  EXPECT_DOUBLE_EQ(aware["prefix_hit_rate"], (1024.0 + 599) / 3400);
  EXPECT_EQ(aware["kv_bytes"], (3400 - 1024 - 599) * 1024);
  EXPECT_EQ(serve(options + "10000 --router round-robin")["prefix_hit_rate"], 0);
  EXPECT_DOUBLE_EQ(serve(options + "512")["prefix_hit_rate"], 1024.0 / 3400);
  EXPECT_EQ(serve(options + "0")["prefix_hit_rate"], nullptr);
}

TEST_F(Serving, SendsEachDecodeRankItsHeads) {
  // A head of one token takes 256 bytes over all layers, and there are 4.
  const auto matrix = [&](const std::string& options) {
    return traffic(planned("serving --model DENSE --requests 1 --context 1 --prefill 1 " + options),
                   "kv-transfer", "kv")["matrix_bytes"];
  };
  EXPECT_EQ(matrix("--np 6 --prefill-tp 2 --decode-tp 4")[1], Json({0, 0, 0, 0, 256, 256}));
  EXPECT_EQ(matrix("--np 6 --prefill-tp 4 --decode-tp 2")[2], Json({0, 0, 0, 0, 0, 256}));
  EXPECT_EQ(matrix("--np 9 --decode-tp 8")[0], Json({0, 256, 256, 256, 256, 256, 256, 256, 256}));
  EXPECT_EQ(matrix("--np 4 --decode-tp 3 --dp-attention")[0], Json({0, 1024, 0, 0}));
}

TEST_F(Serving, NoPoolsDeadlockAndThePlanHasTheirKvBytes) {
  std::mt19937 random{7};
  const auto pick = [&](std::initializer_list<int> values) {
    return std::data(values)[random() % values.size()];
  };
  for (int trial = 0; trial < 40; ++trial) {
    const int x = pick({1, 2, 3}), y = pick({1, 2}), prefill_tp = pick({1, 2, 8}),
              decode_tp = pick({1, 2, 4, 8});
    const std::string line = fmt::format(
        "serving --model MOE --requests 14 --output-tokens 4 --page-size 1K --line-rate 100M "
        "--prefixes 3 --np {} --prefill {} --prefill-tp {} "
        "--decode-tp {} --context {} --rate {} --prefix-cache {} --kv-capacity {} --speculate {} "
        "--seed {} {}",
        x * prefill_tp + y * decode_tp, x, prefill_tp, decode_tp, pick({1, 50}),
        pick({10, 100'000}), pick({0, 60}), pick({104, 1000}), pick({0, 2}), trial,
        pick({0, 1}) ? "--dp-attention" : "");
    const Json run = simulated(line);
    ASSERT_EQ(run["serving"][0]["finished"], 14) << line;
    EXPECT_EQ(traffic(planned(line), "kv-transfer", "kv"), traffic(run, "kv-transfer", "kv"))
        << line;
    EXPECT_EQ(traffic(run, "dispatch", "ep").is_null(), decode_tp == 1) << line;
    EXPECT_EQ(run["job"]["jct_ratio"], nullptr);
  }
}

TEST_F(Serving, SendsEachChunkWhileItComputesTheNext) {
  // With 8 layers of 2 chunks, what prefill cannot hide is a 16th of the 4 ms on the wire.
  write_trace({{0, 1000, 1, ""}});
  const std::string options = "--np 2 --token-time 8us --line-rate 2.048G";
  EXPECT_NEAR(serve(options)["ttft_transfer_s"]["max"], 4e-3 / 8, 1e-8);
  EXPECT_NEAR(serve(options + " --prefill-chunk 500")["ttft_transfer_s"]["max"], 4e-3 / 16, 1e-8);
  const std::string sliding = options + " --prefill-chunk 64 --model-keys sliding_window=100";
  EXPECT_EQ(serve(sliding)["kv_bytes"], 100 * 1024);
}

TEST_F(Serving, HasTensorParallelTrafficOnlyBetweenHosts) {
  const std::string line =
      "serving --model DENSE --np 4 --tp 2 --requests 1 --context 100 --output-tokens 3";
  // Two AllReduce in each of 8 layers, of 128 bytes a token.
  EXPECT_EQ(traffic(simulated(line), "allreduce", "tp")["sent_bytes"],
            Json({16 * 128 * 100, 16 * 128 * 100, 16 * 128 * 3, 16 * 128 * 3}));
  EXPECT_EQ(traffic(simulated(line + " --ranks-per-host 2"), "allreduce", "tp"), nullptr);
}

TEST_F(Serving, ADecodeStepReadsTheWeightsAndTheCache) {
  write_trace({{0, 1000, 2, ""}});
  const double bytes = 2 * (8 * 36'992 + 16'384) + 1002 * 1024;
  EXPECT_NEAR(serve("--np 2 --token-time 0 --memory-bandwidth 1")["itl_s"]["max"], bytes / 1e9,
              1e-8);
}

TEST_F(Serving, AScaledRunClaimsNoSlo) {
  const std::string line =
      "serving --model DENSE --np 2 --requests 3 --context 1000 --token-time 1ms --slo-ttft 500ms "
      "--scale 1/400";
  const Json run = simulated(line);
  EXPECT_EQ(run["serving"][0]["slo_share"], nullptr);
  EXPECT_THAT(planned(line)["warnings"].dump(), HasSubstr("3 of the 3 requests"));
  EXPECT_THAT(
      planned("serving --model DENSE --np 2 --decode-time 1s --max-batch 2")["warnings"].dump(),
      HasSubstr("overloads decode"));
  EXPECT_THAT(planned("serving --model DENSE --np 2 --line-rate 1M")["warnings"].dump(),
              HasSubstr("overloads the links"));
}

TEST(Arrivals, HaveTheirRateAndBurstiness) {
  for (const auto& [kind, variation] : {std::pair{"poisson", 1.0}, {"bursty", 4.0}}) {
    Options options;
    for (const auto& [key, value] :
         {std::pair{"arrivals", kind}, {"rate", "50"}, {"requests", "200000"}})
      options.set(key, value, key);
    const auto list = serving::read_requests(options).list;
    double squares = 0;
    for (std::size_t i = 1; i < list.size(); ++i)
      squares += std::pow((list[i].arrival - list[i - 1].arrival).count() * 50 - 1, 2) / 200'000;
    EXPECT_NEAR(list.back().arrival.count(), 4000, 120);
    EXPECT_NEAR(std::sqrt(squares), variation, 0.05 * variation);
  }
}

TEST_F(Serving, ARequestTraceReadsTheSameHoweverItIsSaved) {
  const std::vector<serving::Request> expected{
      {Seconds{0}, 1200, 7}, {Seconds{1.5}, 3, 4}, {Seconds{1.5}, 5, 6}};
  for (const char* text :
       {"TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:59.0000000,1200,7\n2023-11-17 "
        "00:00:00.5000000,3,4\n2023-11-17 00:00:00.5000000,5,6\n",
        "\xEF\xBB\xBFTimestamp;Model;Request tokens;Response "
        "tokens\r\n6,5;x;5;6\r\n5;x;1.200;7\r\n7;x;9;0\r\n6,5;x;3;4\r\n;;;\r\n",
        "Exported today\n\nResponse tokens\tRequest "
        "tokens\tTimestamp\n7\t\"1,200\"\t0\n4\t3\t1.5\n6\t5\t1.5",
        R"({"timestamp": 1500, "input_length": 5, "output_length": 6})"
        "\r\n\r\n"
        R"({"timestamp": 0, "input_length": 1200, "output_length": 7})"
        "\n"
        R"({"timestamp": 1500, "input_length": 3, "output_length": 4})"}) {
    EXPECT_TRUE(read_request_trace(write_file(scratch, "trace", text)).list == expected) << text;
  }
  for (const auto& [text, cause] :
       {std::pair{"a,b\n1,2\n", "no heading"},
        {"[{}]", "a JSON list"},
        {"Timestamp,Request tokens,Response tokens\n1.70000E+12,2,3\n", "has rounded"},
        {"Timestamp,Request tokens,Response tokens\n1,2,3\n2,many,3\n",
         "line 3: Request tokens 'many'"},
        {"Timestamp,Request tokens,Response tokens\n# Note\n#NAME?,2,3\n",
         "line 3: the time '#NAME?'"},
        {"TIMESTAMP,ContextTokens,GeneratedTokens\n11/06/2023 18:15,1,1\n",
         "line 2: '11/06/2023 18:15' is no time"},
        {"{\"timestamp\": 1}\n", "line 1: key '"}}) {
    EXPECT_THAT(
        refusal([&, text = text] { read_request_trace(write_file(scratch, "trace", text)); }),
        HasSubstr(cause));
  }
}

TEST_F(Serving, ALongTraceKeepsItsMilliseconds) {
  write_trace({{0, 10, 1, ""}, {2'000'000'000, 10, 1, ""}});
  EXPECT_EQ(read_request_trace(scratch.path() / "trace").list.back().arrival.count(), 2e6);
}

TEST_F(Serving, ThePublicTracesReadToTheirTotals) {
  if (!std::filesystem::exists(shared_data))
    GTEST_SKIP() << "the public request traces are not beside this checkout";
  for (const auto& [file, input, output, span] :
       {std::tuple{"azure-conv.csv", 180'695, 47'050, 61.263537},
        {"azure-code.csv", 414'215, 4'907, 199.089585},
        {"mooncake-conversation.jsonl", 2'782'179, 71'379, 72},
        {"burstgpt-4-rows.csv", 3'336, 1'171, 180}}) {
    const Json read = planned("serving --model DENSE --np 2 --request-trace " +
                              (shared_data / "requests" / file).string())["workloads"][0];
    EXPECT_EQ(read["input_tokens"], input);
    EXPECT_EQ(read["output_tokens"], output);
    EXPECT_NEAR(read["arrival_span_s"], span, 1e-7);
    EXPECT_EQ(read["kv_bytes"], input * 1024LL);
  }
}

TEST_F(Serving, NeverTakesAModelWithExpertsForADenseOne) {
  const auto with = [&](const std::string& keys) {
    const std::string shape =
        R"({"num_hidden_layers": 2, "num_attention_heads": 4, "hidden_size": 64,
            "intermediate_size": 64, "vocab_size": 64, )";
    return "serving --np 3 --decode-tp 2 --token-time 1us --decode-time 1ms --model " +
           write_file(scratch, "experts.json", shape + keys + "}");
  };
  const std::string unknown_top_k = with(R"("moe_num_experts": 8, "moe_k": 2)");
  EXPECT_THAT(refused(unknown_top_k), HasSubstr("num_experts_per_tok"));
  EXPECT_NO_THROW(std::ignore = job(unknown_top_k + " --ep 1"));
  EXPECT_EQ(planned(with(R"("num_experts": 8, "moe_topk": 2)"))["workloads"][0]["moe_layers"], 2);
  EXPECT_THAT(refused(with(R"("model_type": "mixtral", "num_local_experts": 8)")),
              HasSubstr("num_experts_per_tok"));
}

TEST_F(Serving, RefusesPoolsThatDoNotFit) {
  EXPECT_THAT(refused("serving --model DENSE --np 8 --prefill 3 --decode-tp 2"),
              HasSubstr("Use --np 7, or --prefill 2 --decode 3"));
  EXPECT_THAT(refused("serving --model DENSE --np 1"), HasSubstr("Use --np 2"));
  EXPECT_THAT(refused("serving --model DENSE --np 4 --prefill-tp 3"), HasSubstr("Use 2 or 4"));
  EXPECT_THAT(refused("serving --model DENSE --np 2 --kv-capacity 4K"),
              HasSubstr("Use 4224 or more"));
  EXPECT_THAT(planned("serving --model DENSE --np 2 --token-time 1ms")["warnings"].dump(),
              HasSubstr("overloads prefill"));
}

}  // namespace
}  // namespace fabscope::testing
