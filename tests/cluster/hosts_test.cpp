// Host files, and the screen and the gathering of traces on pretended hosts.
#include "launch/process/hosts.h"

#include <sstream>

#include "launch/lab/lab.h"
#include "launch/process/archive.h"
#include "launch/process/mpirun.h"
#include "launch/process/subprocesses.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;

TEST(HostFile, IsReadAsMpirunReadsIt) {
  std::string read;
  for (const auto& [name, slots, port, user] : parse_host_file(
           "# rack 1\n a slots=8 max_slots=8 # new\n\nb\tslots = 4\nc\nme@10.0.0.4:2\nc\ne\n")) {
    read += name + "=" + std::to_string(slots.value_or(0)) + " ";
  }
  EXPECT_EQ(read, "a=8 b=4 c=2 me@10.0.0.4=2 e=0 ");
  const ListedHost login = parse_host_file("a slots=2 port=2222 username=me").front();
  EXPECT_EQ(login.port + login.user, "2222me");
  for (const char* line :
       {"-oProxyCommand=x", "a username=-x", "a port=x", "a slots=0", "a b", "node[1-4]", "../a"}) {
    EXPECT_THAT(refusal([&] { parse_host_file(std::string{"z\n"} + line); }), HasSubstr("line 2"));
  }
}

TEST(HostFile, ReachesMpirunInItsOwnForm) {
  const ScratchFolder folder;
  Options options;
  options.set("hostfile", write_file(folder, "hosts", "a:8\nb slots=2 port=22\n c:4 # new"), "");
  EXPECT_EQ(read_file(mpirun_arguments(options, {}).at(1)),
            "a slots=8\nb slots=2 port=22\n c slots=4 # new\n");
}

TEST(Archive, ArrivesWholeOrNotAtAllAndOverwritesNothing) {
  const ScratchFolder from, to;
  const std::string content("a\0\r\nend\n", 8);
  std::ostringstream sent{"Welcome to node1", std::ios::ate};
  gather::write_archive({{7, write_file(from, "trace", content)}}, sent);
  const auto unpack = [&](const std::string& bytes) {
    std::istringstream stream{bytes};
    return gather::unpack_archive(stream, to.path());
  };
  std::string changed = sent.str();
  changed[changed.find("\r\nend")] = ' ';
  EXPECT_THROW(unpack(changed), std::runtime_error);
  EXPECT_THROW(unpack(sent.str().substr(0, sent.str().find("\r\nend"))), std::runtime_error);
  EXPECT_TRUE(fs::is_empty(to.path()));
  for (int time = 0; time < 2; ++time) EXPECT_EQ(unpack(sent.str()), 1);
  EXPECT_EQ(read_file(to.path() / "rank-00007.h5"), content);
  write_file(to, "rank-00007.h5", "another!");
  EXPECT_THROW(unpack(sent.str()), std::runtime_error);
  EXPECT_EQ(read_file(to.path() / "rank-00007.h5"), "another!");
}

TEST(LaunchFailure, IsNeitherAWarningNorALoginsBanner) {
  const ScratchFolder folder;
  const auto reason = [&](const std::string& errors) {
    const std::string log = write_file(folder, "log", errors);
    return failure_of({{}, log, log}, {1, false}, Seconds{1});
  };
  const std::string rule = std::string(74, '-') + "\n";
  const std::string warning = "[a:7] plm:rsh: Warning: setpgid(9,9) failed in parent\n";
  const std::string no_daemon = "ORTE was unable to reliably start one or more daemons.";
  EXPECT_EQ(reason(warning + "Welcome\nme@b: Permission denied.\n" + warning + rule + no_daemon),
            "me@b: Permission denied.");
  EXPECT_EQ(reason(warning + rule + no_daemon), no_daemon);
  EXPECT_EQ(reason("Segmentation fault\nbacktrace\n" + rule + "Primary job terminated"),
            "Segmentation fault");
  EXPECT_EQ(reason(warning), "it ended with status 1.");
}

/// In place of ssh: host0 to host2 each have a name, an address and a `disk` of their own. Logging
/// in to `dead` fails, and to `mute` takes for ever.
class PretendedHosts : public Programs {
 protected:
  void SetUp() override {
    if (const auto why = without_lab()) GTEST_SKIP() << *why;
    // Or mpirun would pause for two seconds after each failure.
    ::setenv("OMPI_MCA_odls_base_sigkill_timeout", "0", 1);
  }

  /// `prepare` may break the lab's links.
  Finished on_hosts(const Command& arguments, const std::function<void(const Lab&)>& prepare = {}) {
    const std::string agent = write_file(scratch, "agent", R"sh(#!/bin/sh
host=$1; shift
echo "Authorized users only." >&2
[ "$host" != dead ] || { echo "ssh: connect to host dead port 22: No route to host" >&2; exit 255; }
[ "$host" != mute ] || exec sleep 30
top=$(dirname "$0")
export TMPDIR="$top/$host"; mkdir -p "$TMPDIR/disk" "$top/disk"
exec nsenter --net="$(printenv "$host")" \
    unshare --uts --mount sh -c "hostname $host; mount --bind $TMPDIR/disk $top/disk; $*"
)sh");
    fs::permissions(agent, fs::perms::owner_all);
    return Process{[&] {
             const Lab lab{4, {1e9}};
             if (prepare) prepare(lab);
             const std::vector<std::string> places = lab.namespaces();
             const Finished done =
                 run(join({{"env", "host0=" + places[0], "host1=" + places[1], "host2=" + places[2],
                            "nsenter", "--net=" + places[3], program("fabscope")},
                           arguments,
                           {"--json", "--", "--mca", "plm_rsh_agent", agent},
                           words("--mca plm_rsh_no_tree_spawn 1 --mca rtc ^hwloc --mca pml ob1 "
                                 "--mca btl self,vader,tcp")}));
             std::fputs(done.out.c_str(), stdout);
             std::fputs(done.err.c_str(), stderr);
             std::fflush(nullptr);
             std::_Exit(done.status);
           }}
        .wait();
  }

  fs::path disk = scratch.path() / "disk";
};

std::string verdicts_of(const Json& report) {
  std::string verdicts;
  for (const Json& host : report["hosts"]) verdicts += host["verdict"].get<std::string>() + " ";
  return verdicts;
}

TEST_F(PretendedHosts, AreScreenedPastADeadOneAndASlowOne) {
  const std::string hosts = write_file(
      scratch, "hosts", "host0 slots=2\r\ndead slots=2\r\nhost1 slots=2\r\nhost2 slots=2\r\n");
  const Finished done = on_hosts(
      join({words("suite screen --np 4 --backend host --transport tcp --size 256K -n 2 -c 0 "
                  "--line-rate 100M --slow-below 20% --min-healthy all"),
            {"--hostfile", hosts, "--out", disk / "screen"}}),
      [](const Lab& lab) { Lab::set_rate(lab.links()[2].upper, {8e6}); });
  ASSERT_EQ(done.status, 3) << done.err;
  const Json report = Json::parse(done.out);
  EXPECT_EQ(verdicts_of(report), "healthy unreachable healthy slow ");
  EXPECT_THAT(report["hosts"][1]["reason"], HasSubstr("No route to host"));
  EXPECT_EQ(read_file(disk / "screen/healthy-hosts"), "host0 slots=2\nhost1 slots=2\n");
  EXPECT_EQ(report["slow_pairs"].at(0)["losing_layer"], "host_memory");
  EXPECT_EQ(Json::parse(read_file(disk / "screen/screen.json")), report);
}

TEST_F(PretendedHosts, AreAcceptedPastADeadOneAndASlowOne) {
  const std::string hosts = write_file(scratch, "hosts", "host0\ndead\nhost1\nhost2\n");
  const std::string lenient =
      write_file(scratch, "marks.toml",
                 "link-of-predicted = '10%'\nlink-of-peers = '10%'\nlink-loss = '100%'\n"
                 "pair-of-line-rate = '10%'\npair-of-peers = '10%'\n");
  ::setenv("NCCL_SOCKET_IFNAME", "rail", 1);
  const Finished done =
      on_hosts(join({words("accept --transport tcp --line-rate 100M --round-time 300ms"),
                     {"--hostfile", hosts, "--marks", lenient, "--out", out}}),
               [](const Lab& lab) {
                 Lab::set_rate(lab.links()[0].upper, {1e8});
                 Lab::set_rate(lab.links()[0].lower, {1e8});
                 Lab::set_rate(lab.links()[2].upper, {6e6});
               });
  ASSERT_EQ(done.status, 3) << done.err;
  const Json report = Json::parse(done.out);
  ASSERT_EQ(report["findings"].size(), 2) << report["findings"];
  EXPECT_THAT(report["findings"][0]["evidence"], HasSubstr("No route to host"));
  EXPECT_EQ(report["findings"][1]["host"], "host2");
  EXPECT_EQ(report["findings"][1]["direction"], "rx");
  EXPECT_EQ(report["stages"].back()["status"], "done") << done.err;
  EXPECT_EQ(read_file(out / "healthy-hosts"), "host0\nhost1\n");
}

TEST_F(PretendedHosts, AreGivenUpWhenTheyStaySilent) {
  const Finished done =
      on_hosts({"suite", "screen", "--host", "mute,dead", "--patience", "1s", "--out", out});
  ASSERT_EQ(done.status, 1) << done.err;
  const Json report = Json::parse(done.out);
  EXPECT_EQ(verdicts_of(report), "unreachable unreachable ");
  EXPECT_THAT(report["hosts"][0]["reason"], HasSubstr("nothing was heard for 1 s"));
  EXPECT_EQ(fabscope({"suite", "screen", "--np", "2", "--out", out}).status, 2);
}

TEST_F(PretendedHosts, HaveTheirTracesGatheredFromTheirOwnDisks) {
  const std::string hosts =
      write_file(scratch, "hosts", "\xEF\xBB\xBFhost0 slots=2\r\nhost1 slots=1");
  const Finished job =
      on_hosts(join({words("run allreduce --np 3 --size 1M -n 2 --backend host --transport tcp"),
                     {"--hostfile", hosts, "--out", disk / "run"}}));
  ASSERT_EQ(job.status, 0) << job.err;
  EXPECT_EQ(Json::parse(job.out)["complete"], true);
  EXPECT_FALSE(fs::exists(scratch.path() / "host0/disk/run/rank-00002.h5"));

  const Finished part = on_hosts({"gather", disk / "run", "--host", "dead,host1", "--out", out});
  ASSERT_EQ(part.status, 1) << part.err;
  const Json report = Json::parse(part.out);
  EXPECT_EQ(report["missing_ranks"], Json::array({0, 1}));
  EXPECT_THAT(report["hosts"][0]["problem"], HasSubstr("No route to host"));
  EXPECT_EQ(read_file(out / "rank-00002.h5"),
            read_file(scratch.path() / "host1/disk/run/rank-00002.h5"));
}

using ScreenInTheLab = PretendedHosts;

TEST_F(ScreenInTheLab, NamesAHungRankAndNotItsPartner) {
  const Finished done =
      fabscope(join({words("suite screen --np 3 --lab 200M --backend host --slow-below 1% -n 2 -T "
                           "1 --fault hang:rank=2 --json"),
                     {"--out", out}}));
  ASSERT_EQ(done.status, 0) << done.err;
  EXPECT_EQ(verdicts_of(Json::parse(done.out)), "healthy healthy hung ");
}

TEST_F(ScreenInTheLab, RunsASlowPairOnEachLayer) {
  if (const auto why = without_nccl(22800)) GTEST_SKIP() << *why;
  const Finished done = fabscope(join({words("suite screen --np 2 --lab 400M --size 1M -n 1 -w 0 "
                                             "--fault slow-link:rank=1,rate=50M --json"),
                                       {"--out", out, "--"},
                                       on_cuda_double()}));
  ASSERT_EQ(done.status, 1) << done.err;
  const Json report = Json::parse(done.out);
  EXPECT_EQ(verdicts_of(report), "undecided undecided ");
  std::string layers;
  for (const Json& layer : report["slow_pairs"].at(0)["layers"]) {
    layers += layer["outcome"].get<std::string>() + " " + layer["transport"].dump() + ", ";
  }
  // These pretended GPUs have no GPUDirect.
  EXPECT_EQ(layers, R"(slow "tcp", cannot_run null, slow "native", )");
  EXPECT_EQ(report["pairs"][0]["backend"], "host");
}

}  // namespace
}  // namespace fabscope::testing
