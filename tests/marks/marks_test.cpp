// Phase marks from C, C++ and Python, with the plugin and without.
#include "tests/support/expect.h"
#include "tests/support/process.h"
#include "tests/support/raw_trace.h"

namespace fabscope::testing {
namespace {

using ::testing::SizeIs;

class Marks : public ::testing::Test {
 protected:
  /// What the command prints, given only these of the variables that matter.
  static std::string output(const Command& variables, const Command& command) {
    const char* package = "PYTHONPATH=" FABSCOPE_SOURCE_DIR "/analysis/python";
    const Finished done = run(join(
        {{"env", "-u", "FABSCOPE_OUT", "-u", "LD_LIBRARY_PATH", "RANK=0", "WORLD_SIZE=1", package},
         variables,
         command}));
    EXPECT_EQ(done.status, 0);
    EXPECT_EQ(done.err, "");
    return done.out;
  }

  static Command marking(const std::string& kind, const Command& arguments = {"nested"}) {
    return join({{MARKS_DIR "/marks-" + kind}, arguments});
  }

  static Command python(const std::string& code) {
    return {"python3", "-B", "-c", "import fabscope\n" + code};
  }

  [[nodiscard]] RawTrace sealed() const {
    const Finished analysis = run({program("fabscope"), "analyze", out});
    EXPECT_EQ(analysis.status, 0) << analysis.err;
    return {out, 0};
  }

  /// The trace holds a backward inside a step, and both have ended.
  void expect_nested_phases() const {
    const RawTrace trace = sealed();
    ASSERT_THAT(trace.texts("phases/name"), ElementsAre("step", "backward"));
    EXPECT_THAT(trace.numbers("phases/iteration"), ElementsAre(7, 1'099'511'627'776));
    const auto starts = trace.numbers("phases/start_ns"), ends = trace.numbers("phases/end_ns");
    EXPECT_TRUE(std::ranges::is_sorted(std::array{starts[0], starts[1], ends[1], ends[0]}));
  }

  ScratchFolder scratch;
  std::filesystem::path out = scratch.path() / "run";
  std::string recorded = "FABSCOPE_OUT=" + out.string();
  std::string findable =
      "LD_LIBRARY_PATH=" + std::filesystem::path{FABSCOPE_PLUGIN_PATH}.parent_path().string();
};

TEST_F(Marks, LoadThePluginIntoARecordedProgram) {
  for (const char* language : {"c", "cpp"}) {
    std::filesystem::remove_all(out);
    EXPECT_EQ(output({recorded, findable}, marking(language)), "loaded\n");
    expect_nested_phases();
  }
}

TEST_F(Marks, LeaveThePluginOutOfAnUnrecordedProgram) {
  EXPECT_EQ(output({findable}, marking("c")), "absent\n");
  EXPECT_EQ(output({findable, "FABSCOPE_OUT="}, marking("cpp")), "absent\n");
}

TEST_F(Marks, FindAPluginThatWasLoadedByItsPath) {
  EXPECT_EQ(output({recorded}, marking("c", {"nested", FABSCOPE_PLUGIN_PATH})), "loaded\n");
  expect_nested_phases();
}

TEST_F(Marks, WorkInAProgramThatLinksThePlugin) {
  for (const char* linking : {"as-needed", "no-as-needed"}) {
    std::filesystem::remove_all(out);
    EXPECT_EQ(output({recorded}, marking(linking)), "loaded\n");
    expect_nested_phases();
  }
}

TEST_F(Marks, LoseNoneWhenThreadsMakeTheFirstAtOnce) {
  EXPECT_EQ(output({recorded, findable}, marking("c", {"threads"})), "loaded\n");
  EXPECT_THAT(sealed().texts("phases/name"), AllOf(SizeIs(200), Each("thread")));
}

TEST_F(Marks, DoNothingWithoutTheLibrary) {
  if (output({recorded}, marking("c")) == "loaded\n") {
    GTEST_SKIP() << "the plugin is installed on this machine's library path";
  }
  EXPECT_EQ(output({recorded}, marking("c")), "absent\n");
  EXPECT_EQ(output({recorded}, python("with fabscope.phase('a'): print('ran')")), "ran\n");
  EXPECT_FALSE(exists(out));
}

TEST_F(Marks, InPythonLoadNothingUnlessRecorded) {
  EXPECT_EQ(output({findable}, python(R"(
with fabscope.phase("a"):
    print("libnccl-net-fabscope" in open("/proc/self/maps").read()))")),
            "False\n");
}

TEST_F(Marks, InPythonNestAndEndWithAnException) {
  EXPECT_EQ(output({recorded, findable}, python(R"(
try:
    with fabscope.phase("step", 7), fabscope.phase("backward", iteration=2**40):
        raise KeyError
except KeyError:
    print("raised"))")),
            "raised\n");
  expect_nested_phases();
}

TEST_F(Marks, InPythonCountEachNameAndDecorate) {
  EXPECT_EQ(output({recorded, findable}, python(R"(
@fabscope.phase("forward")
def double(number, *, plus):
    return 2 * number + plus

for step in range(2):
    print(double.__name__, double(step, plus=1))
    with fabscope.phase("backward"):
        pass
with fabscope.phase("forward"):
    pass)")),
            "double 1\ndouble 3\n");
  const RawTrace trace = sealed();
  EXPECT_THAT(trace.texts("phases/name"),
              ElementsAre("forward", "backward", "forward", "backward", "forward"));
  EXPECT_THAT(trace.numbers("phases/iteration"), ElementsAre(0, 0, 1, 1, 2));
}

TEST_F(Marks, InPythonKeepOddNamesApart) {
  output({recorded, findable}, python(R"(
for name in ["a\0b", "a\udc80", "\u00fc%s\n", ""]:
    with fabscope.phase(name):
        pass)"));
  EXPECT_THAT(sealed().texts("phases/name"), ElementsAre("a\\x00b", "a\\udc80", "\u00fc%s\n", ""));
}

TEST_F(Marks, InPythonRefuseBadArgumentsEvenUnrecorded) {
  const auto refused = [](const std::string& call) {
    return output({}, python("try: " + call + "\nexcept Exception as error: print(repr(error))"));
  };
  EXPECT_THAT(refused("fabscope.phase(b'a')"),
              AllOf(HasSubstr("TypeError"), HasSubstr("must be a str, not bytes")));
  EXPECT_THAT(refused("fabscope.phase(lambda: 0)"), HasSubstr("not function"));
  EXPECT_THAT(refused("fabscope.phase('a', 1.0)"), HasSubstr("must be an integer, not float"));
  EXPECT_THAT(refused("fabscope.phase('a', 2**63)"), HasSubstr("ValueError"));
  EXPECT_THAT(refused("fabscope.phase('a')(lambda: (yield))"), HasSubstr("generator"));
}

}  // namespace
}  // namespace fabscope::testing
