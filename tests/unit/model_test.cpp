#include "workloads/model/model.h"

#include <fmt/format.h>

#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/support/expect.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;

/// One key a line, so that the extra keys start on line 6.
std::string config(int layers, const std::string& more = "\"num_key_value_heads\": 8") {
  return fmt::format(
      "{{\n\"model_type\": \"llama\",\n\"num_hidden_layers\": {},\n\"num_attention_heads\": 64,\n"
      "\"hidden_size\": 8192,\n{}\n}}\n",
      layers, more);
}

KvCache cache_of(const std::string& text, std::int64_t context = 4096,
                 Datatype datatype = Datatype::bfloat16) {
  const ScratchFolder folder;
  return {read_model(write_file(folder, "config.json", text)), context, datatype};
}

TEST(KvCache, HasTheWorkedValuesOfTheDefinition) {
  EXPECT_EQ(cache_of(config(80)).total.count, 1'342'177'280);
  EXPECT_EQ(cache_of(config(32)).total.count, 536'870'912);
  EXPECT_EQ(cache_of(config(80), 4096, Datatype::int8).total.count, 671'088'640);
}

TEST(KvCache, StopsGrowingInSlidingLayers) {
  const KvCache cache =
      cache_of(config(4, R"("sliding_window": 100, "sliding_window_pattern": 2)"));
  EXPECT_EQ(cache.total.count, 2 * (2 * 100 + 2 * 4096) * 64 * 128 * 2);
  EXPECT_THAT(cache.rule(), HasSubstr("sliding-window"));
  EXPECT_EQ(
      cache_of(config(4, R"("sliding_window": 100, "use_sliding_window": false)")).total.count,
      2ULL * 4 * 4096 * 64 * 128 * 2);
}

TEST(KvCache, OfLatentAttentionIgnoresTheHeads) {
  const KvCache cache = cache_of(config(61, R"("kv_lora_rank": 512, "qk_rope_head_dim": 64)"));
  EXPECT_EQ(cache.total.count, 61 * (512 + 64) * 4096 * 2);
  EXPECT_FALSE(cache.model.head_dim);
}

TEST(Model, TakesItsFamilysDefaultsInAnyCase) {
  // The layers of both alternate. The defaults are those of the transformers library.
  EXPECT_EQ(cache_of(config(2, R"("model_type": " Gemma2", "sliding_window": 96)")).total.count,
            2 * (96 + 4096) * 4 * 256 * 2);
  EXPECT_EQ(cache_of(config(2, R"("model_type": "gemma2")"), 8192).total.count,
            2 * (4096 + 8192) * 4 * 256 * 2);
  EXPECT_EQ(cache_of(config(2, R"("model_type": "gpt_oss")")).total.count,
            2 * (128 + 4096) * 8 * 64 * 2);
}

TEST(Model, TakesKeysFromTheCommandLine) {
  const ScratchFolder folder;
  const std::string file = write_file(folder, "config.json", config(2, R"("model_type": "new")"));
  const Model model = read_model(
      file,
      R"(model_type=llama, sliding_window=10, layer_types=["full_attention","sliding_attention"])");
  EXPECT_EQ(KvCache(model, 100, Datatype::int8).total.count, 110 * 2 * 8192);
  EXPECT_THAT(refusal([&] { read_model(file, "llama"); }), HasSubstr("no key and value"));
  EXPECT_THAT(refusal([&] { read_model(file, "model_type=llama,head_dims=8"); }),
              HasSubstr("--model-keys: head_dims"));
}

// families.json has small models of each family. The transformers library 5.27 built them, and
// counted their parameters.
TEST(Model, HasTheParametersOfEachFamily) {
  const auto all =
      nlohmann::json::parse(std::ifstream{FABSCOPE_SOURCE_DIR "/tests/unit/families.json"});
  ASSERT_GE(all.size(), 15);
  for (const auto& entry : all)
    EXPECT_EQ(cache_of(entry.dump()).model.parameters, entry["parameters"].get<std::int64_t>())
        << entry["model_type"];
}

TEST(KvCache, OfSparseCompressedAndLinearLayers) {
  const std::string latent = R"("kv_lora_rank": 512, "qk_rope_head_dim": 64, )";
  EXPECT_EQ(
      cache_of(config(3, latent + R"("model_type": "glm_moe_dsa", "index_topk_pattern": "FSF")"))
          .total.count,
      (3 * 576 + 2 * 128) * 4096 * 2);
  EXPECT_EQ(
      cache_of(config(3, R"("model_type": "deepseek_v4", "head_dim": 512, "sliding_window": 128,
      "index_head_dim": 128, "index_topk": 512, "compress_ratios": [0, 4, 128])"))
          .total.count,
      (3 * 128 * 512 + 4096 / 4 * (512 + 128) + 4096 / 128 * 512) * 2);
  const KvCache hybrid = cache_of(config(4, R"("model_type": "qwen3_next", "num_key_value_heads": 2,
      "linear_num_key_heads": 16, "linear_num_value_heads": 32, "linear_key_head_dim": 128,
      "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4)"));
  EXPECT_EQ(hybrid.kv().count, 2 * 2 * 256 * 4096 * 2);
  EXPECT_EQ(hybrid.state.count, 3 * (32 * 128 * 128 * 4 + 8192 * 3 * 2));
}

TEST(Model, HasNoParameterCountWithoutItsDimensions) {
  EXPECT_FALSE(cache_of(config(2)).model.parameters);
}

TEST(Model, ReadsTheSameHoweverItWasSaved) {
  const std::string clean = config(32);
  std::string crlf, utf16 = "\xFF\xFE";
  for (const char letter : clean) {
    crlf += letter == '\n' ? "\r\n" : std::string(1, letter);
    utf16 += {letter, '\0'};
  }
  for (const std::string& text :
       {crlf, utf16, "\xEF\xBB\xBF" + clean, "// Mine\n" + clean,
        config(32, "\"note\": \"caf\xC3\xA9\", \"num_key_value_heads\": 8.0"),
        config(32, R"("num_key_value_heads": "8", "head_dim": null)")}) {
    EXPECT_EQ(cache_of(text).total.count, 536'870'912);
  }
}

TEST(Model, ErrorsNameTheKeyAndTheLine) {
  const std::map<std::string, std::string> cases{
      {config(0), "line 3: num_hidden_layers"},
      {config(2, R"("num_key_value_heads": 7)"), "line 6: num_key_value_heads"},
      {config(2, R"("head_dim": "wide")"), "line 6: head_dim"},
      {config(2, R"("head_dim": 1.5)"), "line 6: head_dim"},
      {config(2, R"("layer_types": ["mamba", "mamba"])"), "line 6: layer_types"},
      {config(2, R"("layer_types": ["full_attention"])"), "line 6: layer_types"},
      {config(2, R"("is_encoder_decoder": true)"), "line 6: is_encoder_decoder"},
      {config(2, R"("mamba_d_state": 16)"), "line 6: mamba_d_state"},
      {config(2, R"("model_type": "new")"), "model_type: the layers of 'new' are not known"},
      {config(2, "oops"), "line 6: this is not valid JSON"},
      {R"({"model_type": "bert", "architectures": ["BertForMaskedLM"]})", "line 1: model_type"},
      {R"({"hidden_size": 8})", "num_hidden_layers: this key is missing"},
      {"", "not valid JSON"},
      {"[1]", "not a JSON object"},
      {std::string(1000, '['), "nests"}};
  for (const auto& entry : cases) {
    EXPECT_THAT(refusal([&] { cache_of(entry.first); }), HasSubstr(entry.second));
  }
}

std::vector<std::string> cells(const std::string& line) {
  std::istringstream stream{line};
  std::vector<std::string> all;
  for (std::string cell; std::getline(stream, cell, ',');) all.push_back(cell);
  return all;
}

TEST(Model, IsRightForPublicConfigurations) {
  const fs::path folder = shared_data / "models";
  std::ifstream expected{folder / "expected.csv"};
  if (!expected) GTEST_SKIP() << "the public specimens are not in " << folder;
  // Counted by the transformers library, on a model built from each file.
  const std::map<std::string, std::int64_t> parameters{
      {"llama-3-8b.json", 8'030'261'248},        {"llama-3-70b.json", 70'553'706'496},
      {"llama-2-7b.json", 6'738'415'616},        {"mistral-7b.json", 7'241'732'096},
      {"mixtral-8x7b.json", 46'702'792'704},     {"deepseek-v3.json", 671'026'404'352},
      {"qwen3-235b-a22b.json", 235'093'634'560}, {"qwen3-32b.json", 32'762'123'264},
      {"gemma-3-27b.json", 27'009'346'304},      {"gpt2.json", 124'439'808},
      {"falcon-7b.json", 6'921'720'704},         {"gpt-oss-20b.json", 20'914'757'184}};
  const auto text = [](std::optional<std::int64_t> value) {
    return value ? std::to_string(*value) : "";
  };
  std::size_t files = 0;
  std::string line;
  for (std::getline(expected, line); std::getline(expected, line); ++files) {
    const std::vector<std::string> row = cells(line);
    SCOPED_TRACE(row[0]);
    const KvCache cache{read_model(folder / row[0]), 4096, Datatype::bfloat16};
    const Model& m = cache.model;
    EXPECT_THAT(std::vector(&row[1], &row[8]),
                ElementsAre(text(std::ssize(m.layers)), text(m.attention_heads), text(m.kv_heads),
                            text(m.head_dim), text(m.hidden), text(m.experts), text(m.top_k)));
    EXPECT_EQ(std::to_string(cache.total.count), row[9]);
    EXPECT_TRUE(cache.rule().starts_with(row[10].substr(0, row[10].find(':'))));
    if (parameters.contains(row[0])) {
      EXPECT_EQ(m.parameters, parameters.at(row[0]));
    }
  }
  EXPECT_GE(files, parameters.size());
}

}  // namespace
}  // namespace fabscope::testing
