// The limits on input that docs/limits.md states, and the faults that fuzzing has found.
#include "analysis/importers/logs/log.h"
#include "tests/support/expect.h"
#include "workloads/input/csv.h"
#include "workloads/input/text_file.h"
#include "workloads/job/job.h"
#include "workloads/model/model.h"
#include "workloads/replay/recorded_job.h"
#include "workloads/serving/requests.h"

namespace fabscope::testing {
namespace {

class InputLimits : public ::testing::Test {
 protected:
  std::string file(const std::string& content) { return write_file(folder_, "input", content); }

  static std::string times(int count, const std::string& part) {
    std::string text;
    while (count-- > 0) text += part;
    return text;
  }

 private:
  ScratchFolder folder_;
};

TEST_F(InputLimits, HoldForNesting) {
  const std::string deep = file("{\"a\":" + times(64, "[") + times(64, "]") + "}");
  EXPECT_THAT(refusal([&] { read_model(deep); }), HasSubstr("nests over 64"));
  EXPECT_THAT(refusal([&] { read_pytorch_trace(deep, 2); }), HasSubstr("nests over 64"));
  EXPECT_THAT(refusal([&] { serving::read_request_trace(deep); }), HasSubstr("nests over 64"));
  const std::string brackets = times(99, "[");
  EXPECT_NO_THROW(limit_json_nesting(
      times(64, "[") + "\"\\\"" + brackets + "\" /* " + brackets + " */ // " + brackets, "x"));

  EXPECT_THAT(refusal([&] {
                Job{file(times(64, "a.") + "b = 1"), {}, 2};
              }),
              HasSubstr("line 1: a key has over 64 parts"));
  EXPECT_NO_THROW(Job(file("workload = 'allreduce' # " + times(99, ".")), {}, 2));
}

TEST_F(InputLimits, HoldForTheCellsOfARow) {
  EXPECT_TRUE(CsvReader("x", times(65'535, "1,") + "1").next());
  EXPECT_THAT(refusal([] { CsvReader("x", times(65'536, "1,") + "1").next(); }),
              HasSubstr("over 65536 cells"));
}

TEST_F(InputLimits, HoldForNumbersThatNoIntegerHas) {
  const std::string request = R"({"timestamp":0,"input_length":1,"output_length":1,"hash_ids":)";
  EXPECT_THAT(refusal([&] { serving::read_request_trace(file(request + "[1e30]}")); }),
              HasSubstr("line 1: 1e+30 is out of range"));
  EXPECT_THAT(serving::read_request_trace(file(request + "[2.0,9007199254740993]}")).list[0].blocks,
              ElementsAre(2, 9007199254740993));
  EXPECT_THAT(
      refusal([&] { read_pytorch_trace(file(R"({"distributedInfo":{"world_size":1e18}})"), 2); }),
      HasSubstr("out of range"));
}

TEST_F(InputLimits, HoldForWhatARefusalQuotes) {
  const std::string job = file("workload = 'allreduce'\n" + times(99'999, "k") + " = 1");
  const std::string message = refusal([&] { Job{job, {}, 2}; });
  EXPECT_THAT(message, HasSubstr("line 2"));
  EXPECT_LT(message.size(), 2000);
}

TEST_F(InputLimits, HoldInALog) {
  const auto refusal_of = [&](const std::string& text) {
    return refusal([&] { analyze_log(file(text)); });
  };
  EXPECT_THAT(refusal_of(R"({"args":[],"config":{"ngpus":1e18}})"), HasSubstr("out of range"));
  EXPECT_LT(refusal_of("{\"args\":[\"" + times(9999, "a") + "\n\"]}").size(), 500);
  EXPECT_THAT(refusal_of("x\n set by environment to 1\n"), HasSubstr("nccl-tests"));
}

TEST_F(InputLimits, LetOnlyALogHaveNulBytes) {
  const std::string holed = file(std::string(3, '\0') + "row");
  EXPECT_THAT(refusal([&] { read_text_file(holed); }), HasSubstr("not text"));
  EXPECT_EQ(read_text_file(holed, 1, Nuls::line_breaks), "\n\n\nrow");
}

}  // namespace
}  // namespace fabscope::testing
