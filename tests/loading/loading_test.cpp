// A traced job keeps its own plugins wherever ours does not load, and is not run into wrong data.
#include "plugin/driver_api.h"
#include "plugin/protocols.h"
#include "tests/cuda_double/launch.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;

TEST(Ll128, IsForcedByEveryListThatAllowsIt) {
  for (const char* forced :
       {"LL128", "ll128", "LL,LL128,Simple", "^LL", "^Simple", "Simple;allreduce:LL128"}) {
    EXPECT_TRUE(plugin::forces_ll128(forced)) << forced;
  }
  for (const char* safe : {"", "LL", "LL,Simple", "^LL128", "^ll,ll128;allgather:Simple"}) {
    EXPECT_FALSE(plugin::forces_ll128(safe)) << safe;
  }
}

class Loading : public Programs {
 protected:
  [[nodiscard]] Finished trace(const Command& variables, const Command& flags,
                               const Command& job) const {
    fs::remove_all(out);
    return run(join({{"env", "NCCL_CONF_FILE=/dev/null"},
                     variables,
                     {program("fabscope"), "trace", "--out", out},
                     flags,
                     {"--"},
                     job}));
  }

  /// A folder whose plugin is no library.
  [[nodiscard]] std::string broken() const {
    return fs::path{write_file(spoilt, plugin_file, std::string(100, '?'))}.parent_path();
  }

  ScratchFolder spoilt;
};

TEST_F(Loading, APluginThatFailsHereLeavesTheJobUntouched) {
  const Finished done =
      trace(words("NCCL_NET_PLUGIN=ofi NCCL_PROFILER_PLUGIN=inspector"), {"--plugin-dir", broken()},
            {"sh", "-c", "echo $NCCL_NET_PLUGIN $NCCL_PROFILER_PLUGIN $FABSCOPE_OUT; exit 7"});
  EXPECT_EQ(done.status, 7);
  EXPECT_EQ(done.out, "ofi inspector\n");
  EXPECT_THAT(done.err, AllOf(HasSubstr("nothing was recorded"), HasSubstr("invalid ELF header")));

  const Finished mistyped = trace({}, {"--plugin-dir", scratch.path()}, {"pwd"});
  EXPECT_EQ(mistyped.status, 2);
  EXPECT_THAT(mistyped.err, HasSubstr("there is no libnccl-net-fabscope.so"));
}

TEST_F(Loading, TakesThePlaceOnlyOfAProfilerThatItCanPassEventsTo) {
  const auto once_loaded = [&](const std::string& profiler) {
    return trace({"NCCL_PROFILER_PLUGIN=" + profiler}, {},
                 words("env LD_PRELOAD=" FABSCOPE_PLUGIN_PATH " printenv NCCL_PROFILER_PLUGIN"));
  };
  EXPECT_EQ(once_loaded(FABSCOPE_SITE_PROFILER).out, "libnccl-net-fabscope.so\n");
  const Finished kept = once_loaded(FABSCOPE_OLD_PROFILER);
  EXPECT_EQ(kept.out, FABSCOPE_OLD_PROFILER "\n");
  EXPECT_THAT(kept.err, HasSubstr("lacks ABI v4 to v6"));
}

TEST_F(Loading, Ll128OverTcpIsRefusedBeforeTheJobStarts) {
  const Finished done = trace({"NCCL_PROTO=^LL"}, words("--transport tcp"), {"pwd"});
  EXPECT_EQ(done.status, 2);
  EXPECT_EQ(done.out, "");
  EXPECT_THAT(done.err, HasSubstr("NCCL_PROTO=^LL forces LL128"));
  EXPECT_EQ(trace({"NCCL_PROTO=^LL"}, {}, {"pwd"}).status, 0);
}

#ifdef FABSCOPE_HAS_CUDA_DOUBLE
class LoadingInNccl : public Loading {
 protected:
  void SetUp() override {
    if (const auto why = without_nccl(22600)) GTEST_SKIP() << *why;
    const fs::path carrier = theirs.path() / "carrier.so";
    fs::copy(FABSCOPE_PLUGIN_PATH, carrier);
    site = {"OTHER_PLUGIN_CARRIER=" + carrier.string(), "NCCL_DEBUG=INFO",
            "LD_LIBRARY_PATH=" + theirs.path().string()};
  }

  std::string install(std::string_view name) const {
    fs::copy(name.starts_with("libnccl-net") ? FABSCOPE_SITE_NET : FABSCOPE_SITE_PROFILER,
             theirs.path() / name);
    return theirs.path() / name;
  }

  /// `inside` are the variables that the job's container replaces.
  [[nodiscard]] Finished trace_job(const Command& variables, const std::string& flags,
                                   const Command& inside = {}) const {
    return trace(join({site, variables}), words(flags),
                 join({cuda_double::mpirun({}),
                       {"env"},
                       inside,
                       {program("fabscope-test-nccl-job"), "--iterations", "3", "allreduce"}}));
  }

  /// In one container our folder is missing, and in another our plugin is there and fails.
  [[nodiscard]] std::vector<Command> containers() const {
    return {{"LD_LIBRARY_PATH=" + theirs.path().string()},
            {"LD_LIBRARY_PATH=" + broken() + ":" + theirs.path().string()}};
  }

  static void expect_own_plugins(const Finished& done, bool recorded) {
    EXPECT_EQ(done.status, 0) << done.err;
    EXPECT_THAT(done.out, HasSubstr("Using network other"));
    if (without_nccl(22700)) return;  // The other profiler has no older ABI.
    EXPECT_THAT(done.out, HasSubstr("other profiler: 3 collectives"));
    EXPECT_THAT(done.err, HasSubstr(recorded ? "for the results" : "nothing was recorded"));
    if (!recorded) {
      EXPECT_THAT(done.err, AllOf(HasSubstr("could not load"), HasSubstr("glibc 2.")));
    }
  }

  ScratchFolder theirs;
  Command site;
};

TEST_F(LoadingInNccl, KeepsTheNamedPluginsWhereOursFails) {
  if (const auto why = without_nccl(22700)) GTEST_SKIP() << *why;
  install("libnccl-net-other.so");
  install("libnccl-profiler-inspector.so");
  for (const Command& container : containers()) {
    expect_own_plugins(
        trace_job(words("NCCL_NET_PLUGIN=other NCCL_PROFILER_PLUGIN=inspector"), "", container),
        false);
  }
}

TEST_F(LoadingInNccl, KeepsThePluginsOfNcclsDefaultNames) {
  install("libnccl-net.so");
  install("libnccl-profiler.so");
  expect_own_plugins(trace_job({}, ""), true);
  if (without_nccl(22700)) return;
  for (const char* flags : {"", "--transport tcp"}) {
    expect_own_plugins(trace_job({}, flags, containers().front()), false);
  }
}

// Before 2.27, NCCL takes a list for the name of one file.
TEST_F(LoadingInNccl, WrapsAPluginThatIsGivenByNameOrByPath) {
  const std::string path = install("libnccl-net-other.so");
  install("libnccl-profiler.so");
  for (const std::string& name : {std::string{"other"}, path}) {
    expect_own_plugins(trace_job({"NCCL_NET_PLUGIN=" + name}, ""), true);
    EXPECT_EQ(Json::parse(fabscope({"analyze", out, "--json"}).out)["setup"]["transport"], "wrap");
    for (const auto& entry : fs::directory_iterator{out}) {
      EXPECT_THAT(entry.path().filename(), Not(HasSubstr("links")));
    }
  }
}

TEST_F(LoadingInNccl, Ll128OverTcpIsRefusedWhereverItIsSet) {
  if (const auto why = without_nccl(22700)) GTEST_SKIP() << *why;
  const Finished traced = trace_job({}, "--transport tcp", {"NCCL_PROTO=LL128"});
  EXPECT_NE(traced.status, 0);
  EXPECT_THAT(traced.out, HasSubstr("NCCL_PROTO=LL128 forces LL128"));

  fs::remove_all(out);
  const Command forced = join({on_cuda_double(), words("-x NCCL_PROTO=LL128")});
  const Finished emulated = run(run_command(words("allreduce --np 2 --backend nccl"), forced));
  EXPECT_EQ(emulated.status, 2);
  EXPECT_THAT(emulated.err, HasSubstr("NCCL_PROTO=LL128 forces LL128"));
  run_job(words("allreduce --np 2 --size 1K"), forced);  // The host backend has no such protocol.
}
#endif

}  // namespace
}  // namespace fabscope::testing
