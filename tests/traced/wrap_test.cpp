// `--transport wrap`, on the host backend.
#include <dlfcn.h>

#include "tests/support/net_driver.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

class Wrap : public Programs {
 protected:
  Wrap() { std::filesystem::copy_file(FABSCOPE_PLUGIN_PATH, copy); }

  std::string copy = scratch.path() / "libnccl-net-copy.so";
};

TEST_F(Wrap, CarriesEveryWorkloadAroundASecondCopyOfThePlugin) {
  const Command job{every_workload(scratch, "14M"), "--np", "3"};
  const Json report =
      run_job(join({job, {"--transport", "wrap"}}),
              words("-x NCCL_NET_PLUGIN=copy -x NCCL_IB_DISABLE=1 -x FABSCOPE_FORCE_FLUSH=1 "
                    "-x LD_LIBRARY_PATH=" +
                    scratch.path().string()));
  EXPECT_EQ(report["setup"]["transport"], "wrap");
  EXPECT_EQ(report["setup"]["wrapped_plugin"], "fabscope");
  EXPECT_EQ(report["setup"]["line_rate_bits_per_s"],
            nullptr);  // The speed that it tells NCCL is a guess.
  EXPECT_THAT(report["one_way"], Not(IsEmpty()));
  expect_to_follow_plan(report, job);
  expect_traces_to_balance(3);
}

TEST_F(Wrap, FollowsAPluginOfAnOlderVersionThatChangesItsTable) {
  const Command job = words("alltoall --np 3 --size 1M");
  const Json report = run_job(join({job, {"--transport", "wrap"}}),
                              {"-x", std::string{"NCCL_NET_PLUGIN="} + FABSCOPE_OTHER_PLUGIN, "-x",
                               "OTHER_PLUGIN_CARRIER=" + copy, "-x", "NCCL_IB_DISABLE=1"});
  EXPECT_EQ(report["setup"]["wrapped_plugin"], "other");
  expect_to_follow_plan(report, job);
  expect_traces_to_balance(3);
}

TEST_F(Wrap, ShowsNcclJustWhatTheOtherPluginHas) {
  const auto symbols_with = [](const char* transport) {
    return words(Process{[&] {
                   ::setenv("FABSCOPE_TRANSPORT", transport, 1);
                   ::setenv("FABSCOPE_WRAP", FABSCOPE_OTHER_PLUGIN, 1);
                   void* other = ::dlopen(FABSCOPE_OTHER_PLUGIN, RTLD_NOW);
                   for (const char* name :
                        {"ncclNetPlugin_v8", "ncclNetPlugin_v10", "ncclNetPlugin_v12",
                         "ncclCollNetPlugin_v10", "ncclGinPlugin_v11", "ncclGinPlugin_v15",
                         "ncclRmaPlugin_v17", "ncclTunerPlugin_v7", "ncclProfiler_v5",
                         "ncclProfiler_v6"}) {
                     void* found = plugin_symbol(name);
                     if (found)
                       std::printf("%s%s\n", name, found == ::dlsym(other, name) ? "=theirs" : "");
                   }
                 }}.wait()
                     .out);
  };
  EXPECT_THAT(
      symbols_with("wrap"),
      ElementsAre("ncclNetPlugin_v10", "ncclCollNetPlugin_v10=theirs", "ncclGinPlugin_v15=theirs",
                  "ncclRmaPlugin_v17=theirs", "ncclTunerPlugin_v7=theirs", "ncclProfiler_v5"));
  EXPECT_THAT(symbols_with("tcp"), ElementsAre("ncclNetPlugin_v10", "ncclNetPlugin_v12",
                                               "ncclProfiler_v5", "ncclProfiler_v6"));
  EXPECT_THAT(symbols_with("native"), ElementsAre("ncclProfiler_v5", "ncclProfiler_v6"));
}

TEST_F(Wrap, RefusesToStartWithNothingToWrap) {
  for (const auto& [name, cause] :
       std::map<std::string, std::string>{{"absent", "absent cannot be loaded"},
                                          {FABSCOPE_PLUGIN_PATH, "is fabscope's own plugin"}}) {
    const Finished done = run(
        run_command(words("allreduce --np 2 --transport wrap"), {"-x", "NCCL_NET_PLUGIN=" + name}));
    EXPECT_EQ(done.status, 2);
    EXPECT_THAT(done.err, HasSubstr(cause));
  }
  const Finished native = run(run_command(words("allreduce --np 2 --transport native")));
  EXPECT_EQ(native.status, 2);
  EXPECT_THAT(native.err, HasSubstr("native takes GPUs and NCCL"));
}

}  // namespace
}  // namespace fabscope::testing
