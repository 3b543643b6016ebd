// What `fabscope trace` does to a program's environment, signals and status.
#include <csignal>

#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

class Trace : public Programs {
 protected:
  [[nodiscard]] Command command(const std::string& variables, const std::string& flags,
                                const Command& program) const {
    return join({words("env NCCL_CONF_FILE=/dev/null " + variables),
                 {testing::program("fabscope"), "trace", "--out", out},
                 words(flags + " --"),
                 program});
  }

  /// The variables that choose plugins, as the program finds them.
  [[nodiscard]] Command choices(const std::string& variables, const std::string& flags = "") const {
    return words(
        run(command(variables, flags,
                    {"sh", "-c",
                     "env | grep -E '^(NCCL_NET|FABSCOPE_(TRANSPORT|WRAP))' | LC_ALL=C sort"}))
            .out);
  }
};

TEST_F(Trace, LeavesTheJobsOwnTransportInPlaceUnlessToldOtherwise) {
  const std::string ours = "NCCL_NET_PLUGIN=libnccl-net-fabscope.so";
  EXPECT_THAT(choices(""), ElementsAre("FABSCOPE_TRANSPORT=native"));
  EXPECT_THAT(choices("NCCL_NET_PLUGIN=None"),
              ElementsAre("FABSCOPE_TRANSPORT=native", "NCCL_NET_PLUGIN=None"));
  EXPECT_THAT(
      choices("NCCL_NET_PLUGIN=ofi,spcx NCCL_NET=Libfabric NCCL_PROFILER_PLUGIN=inspector"),
      ElementsAre("FABSCOPE_TRANSPORT=wrap", "FABSCOPE_WRAP=ofi",
                  "FABSCOPE_WRAP_PROFILER=inspector", "NCCL_NET=Libfabric", ours + ",ofi,spcx"));
  EXPECT_THAT(
      choices("NCCL_CONF_FILE=" + write_file(scratch, "nccl.conf", "NCCL_NET_PLUGIN=ofi\r\n")),
      Contains("FABSCOPE_WRAP=ofi"));
  EXPECT_THAT(choices("NCCL_NET_PLUGIN=ofi", "--transport native"),
              ElementsAre("FABSCOPE_TRANSPORT=native", "NCCL_NET_PLUGIN=ofi"));
  EXPECT_THAT(choices("", "--transport verbs"),
              ElementsAre("FABSCOPE_TRANSPORT=verbs", ours + ",libnccl-net.so"));
}

TEST_F(Trace, PassesArgumentsOutputAndStatusThrough) {
  const Finished done = run(command(
      "", "", {"sh", "-c", "printf '%s|' \"$@\"; exit 7", "sh", "a b", "$(x)", "--", "--out"}));
  EXPECT_EQ(done.status, 7);
  EXPECT_EQ(done.out, "a b|$(x)|--|--out|");
  EXPECT_THAT(done.err, HasSubstr("nothing was recorded"));
  EXPECT_EQ(run(command("", "", {"sh", "-c", "kill -SEGV $$"})).status, 128 + SIGSEGV);
}

TEST_F(Trace, PassesSignalsOn) {
  for (const auto& [signal, name] :
       std::map<int, std::string>{{SIGTERM, "TERM"}, {SIGUSR1, "USR1"}, {SIGHUP, "HUP"}}) {
    Process job{command(
        "", "",
        {"sh", "-c", "trap 'exit 42' " + name + "; echo ready >&2; while :; do sleep 0.05; done"})};
    eventually([&] { return !job.err_so_far().empty(); });
    ::kill(job.pid(), signal);
    EXPECT_EQ(job.wait().status, 42) << name;
  }
}

TEST_F(Trace, RefusesBadUsageBeforeTheProgramStarts) {
  const auto refusal_of = [&](const std::string& variables, const std::string& flags,
                              const Command& program) {
    const Finished done = run(command(variables, flags, program));
    EXPECT_EQ(done.status, 2);
    EXPECT_EQ(done.out, "");
    return done.err;
  };
  EXPECT_THAT(refusal_of("", "", {}), HasSubstr("give the program after --"));
  EXPECT_THAT(refusal_of("", "", {"no-such-program"}), HasSubstr("no program 'no-such-program'"));
  EXPECT_THAT(refusal_of("", "--sample 0", {"pwd"}), HasSubstr("--sample"));
  EXPECT_THAT(refusal_of("NCCL_NET=IB", "--transport verbs", {"pwd"}), HasSubstr("NCCL_NET=IB"));
  EXPECT_THAT(refusal_of("FABSCOPE_SAMPLE=abc", "", {"pwd"}), HasSubstr("FABSCOPE_SAMPLE=abc"));
}

TEST_F(Trace, StartsTheJobWhateverIsWrongWithItsFolderAndSaysWhat) {
  const Finished unmade = fabscope(words("trace --out /proc/absent -- echo ran"));
  EXPECT_EQ(unmade.out, "ran\n");
  EXPECT_THAT(unmade.err, HasSubstr("/proc/absent cannot be made"));
  const Finished removed = run(command("", "", {"rm", "-r", out}));
  EXPECT_EQ(removed.status, 0);
  EXPECT_THAT(removed.err, HasSubstr("it has been removed"));
}

}  // namespace
}  // namespace fabscope::testing
