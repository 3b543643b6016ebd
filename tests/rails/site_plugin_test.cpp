#include <dlfcn.h>

#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;

TEST_F(Programs, WrapTheSitesOwnNetPluginUnlessToldOtherwise) {
  const auto transport_with = [&](const std::string& variables) {
    const Json report = run_job(
        words("allreduce --np 2 --size 1K --transport auto"),
        words("-x NCCL_IB_DISABLE=1 -x LD_LIBRARY_PATH=" + scratch.path().string() + variables));
    return report["setup"]["transport"];
  };
  fs::copy_file(FABSCOPE_PLUGIN_PATH, scratch.path() / "libnccl-net-site.so");
  EXPECT_EQ(transport_with(""), "tcp");
  EXPECT_EQ(transport_with(" -x NCCL_NET_PLUGIN=site"), "wrap");
  const std::string settings = write_file(scratch, "nccl.conf", "NCCL_NET_PLUGIN=site\n");
  EXPECT_EQ(transport_with(" -x NCCL_CONF_FILE=" + settings), "wrap");

  // NCCL loads one of this name unasked, and passes over it if it is of no use.
  const fs::path unasked = scratch.path() / "libnccl-net.so";
  fs::copy_file(FABSCOPE_PLUGIN_PATH, unasked);
  EXPECT_EQ(transport_with(""), "wrap");
  EXPECT_EQ(transport_with(" -x NCCL_NET_PLUGIN=none"), "tcp");
  Dl_info no_plugin{};
  ASSERT_TRUE(::dladdr(::dlsym(RTLD_DEFAULT, "sqrt"), &no_plugin));
  fs::remove(unasked);
  fs::create_symlink(no_plugin.dli_fname, unasked);
  EXPECT_EQ(transport_with(""), "tcp");
}

}  // namespace
}  // namespace fabscope::testing
