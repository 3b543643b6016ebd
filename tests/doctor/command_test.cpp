// The built `fabscope doctor`, on test trees and on the lab's real interfaces.
#include <nlohmann/json.hpp>

#include "launch/lab/lab.h"
#include "tests/doctor/test_host.h"
#include "tests/support/expect.h"
#include "tests/support/process.h"

namespace fabscope::testing {
namespace {

using Json = nlohmann::json;

/// Without the settings of whoever runs the tests.
Command doctor_command(const Command& arguments, const Command& variables = {}) {
  return join({{"env", "-i", std::string{"PATH="} + std::getenv("PATH"), "HOME=/nonexistent"},
               variables,
               {program("fabscope"), "doctor", "--watch", "1ms"},
               arguments});
}

/// Leaves out the clock, which is this machine's.
Json findings_of(const Finished& done) {
  Json found = Json::array();
  const Json report = Json::parse(done.out);
  for (const Json& each : report["findings"]) {
    if (each["cause"] != "clock_unsynchronized") {
      found.push_back(Json::array({each["cause"], each["host"], each["device"]}));
    }
  }
  return found;
}

/// Runs `body` in a lab with a namespace per host, and gives the result of the command it returns.
Finished in_lab(int hosts, const std::function<Command(const Command& namespaces)>& body) {
  return Process{[&] {
           const Lab lab{hosts, {1e9}};
           const Finished done = run(body(lab.namespaces()));
           std::fputs(done.out.c_str(), stdout);
           if (done.status != 0) throw std::runtime_error{done.err};
         }}
      .wait();
}

void change_link(const std::string& place, const Command& change) {
  const Finished done =
      run(join({{"nsenter", "--net=" + place, find_program("ip").value(), "link"}, change}));
  if (done.status != 0) throw std::runtime_error{done.err};
}

class DoctorInLab : public ::testing::Test {
 protected:
  void SetUp() override {
    const Finished probe = in_lab(1, [](const Command&) { return Command{"true"}; });
    if (probe.status != 0) GTEST_SKIP() << lacking("lab", probe.err);
  }

  /// Three hosts of their own names, networks and trees. The second has a small MTU, and the third
  /// other firmware. `start` is given mpirun's arguments for them, and the tree's folder.
  Finished on_three_hosts(const std::function<Command(Command, std::string)>& start) {
    const std::string agent = write_file(scratch, "agent", R"sh(#!/bin/sh
host=$1; shift
here=$(dirname "$0")
export TMPDIR="$here/$host"; mkdir -p "$TMPDIR" "$here/root"
exec nsenter --net="$(cat "$here/$host.net")" unshare --uts --mount \
    sh -c "hostname $host; mount --bind $(cat "$here/$host.tree") $here/root; $*"
)sh");
    std::filesystem::permissions(agent, std::filesystem::perms::owner_all);
    const std::string hosts = write_file(scratch, "hosts", "a slots=2\nb slots=2\nc slots=2\n");
    const std::array<TestHost, 3> trees{TestHost{"a"}, TestHost{"b"}, TestHost{"c"}};
    for (const TestHost& tree : trees) {
      tree.write("etc/nccl.conf", "NCCL_IB_HCA=mlx5_1");
      tree.remove("sys/bus/pci/devices" / TestHost::gpu(0).filename());
      tree.write(TestHost::port(1) / "gid_attrs/ndevs/0", "rail0");
    }
    trees[2].write("sys/class/infiniband/mlx5_1/fw_ver", "28.36.1010");
    return in_lab(4, [&](const Command& places) {
      for (const int i : {0, 1, 2}) {
        const std::string name(1, static_cast<char>('a' + i));
        write_file(scratch, name + ".net", places[i]);
        write_file(scratch, name + ".tree", trees[i].root());
      }
      change_link(places[1], {"set", "rail0", "mtu", "4200"});
      return join({{"nsenter", "--net=" + places[3]},
                   start({"--hostfile", hosts, "--mca", "plm_rsh_agent", agent, "--mca",
                          "plm_rsh_no_tree_spawn", "1", "--mca", "rtc", "^hwloc", "--mca", "pml",
                          "ob1", "--mca", "btl", "self,vader,tcp"},
                         scratch.path() / "root")});
    });
  }

  static void expect_the_odd_hosts(const Finished& done) {
    ASSERT_EQ(done.status, 0) << done.err;
    EXPECT_EQ(findings_of(done), Json::parse(R"([["mtu_differs", "b", "mlx5_1"],
                                                 ["firmware_differs", "c", "mlx5_1"]])"));
    const Json hosts = Json::parse(done.out)["hosts"];
    ASSERT_EQ(hosts.size(), 3);
    for (const Json& host : hosts) {
      // They share one clock.
      EXPECT_LE(std::abs(host["clock"]["offset_ns"].get<std::int64_t>()),
                host["clock"]["offset_error_ns"].get<std::int64_t>());
    }
  }

  ScratchFolder scratch;
};

TEST_F(DoctorInLab, StartsOneProbeOnEachHostAndNamesTheOddOnes) {
  expect_the_odd_hosts(on_three_hosts([](const Command& mpirun, const std::string& root) {
    return doctor_command(join({{"--json", "--root", root, mpirun[0], mpirun[1], "--"},
                                {mpirun.begin() + 2, mpirun.end()}}));
  }));
}

TEST_F(DoctorInLab, UnderMpirunItselfPrintsOneReport) {
  expect_the_odd_hosts(on_three_hosts([](const Command& mpirun, const std::string& root) {
    return join({{"mpirun", "--allow-run-as-root", "--bind-to", "none", "-np", "6"},
                 mpirun,
                 {program("fabscope"), "doctor", "--watch", "1ms", "--json", "--root", root}});
  }));
}

TEST_F(DoctorInLab, SeesTheInterfacesOfItsOwnNamespace) {
  const TestHost tree{"a"};
  const auto with_link = [&](const char* state) {
    return in_lab(1, [&](const Command& places) {
      change_link(places[0], {"set", "rail0", state});
      return join({{"nsenter", "--net=" + places[0]},
                   doctor_command({"--json", "--root", tree.root()},
                                  {"NCCL_IB_DISABLE=1", "NCCL_SOCKET_IFNAME=rail"})});
    });
  };
  const Finished up = with_link("up");
  EXPECT_EQ(findings_of(up), Json::array());
  EXPECT_EQ(Json::parse(up.out)["hosts"][0]["ports"][0]["mtu"], 9000);
  EXPECT_EQ(findings_of(with_link("down")), Json::parse(R"([["link_down", "a", "rail0"]])"));
}

/// This machine may have an eth0 of its own.
void hide_interfaces(const TestHost& tree) {
  for (const int rail : {0, 1}) tree.remove(TestHost::port(rail) / "gid_attrs/ndevs");
}

TEST(DoctorCommand, FailsOnFindingsOnlyWhenAskedTo) {
  const TestHost tree{"a"};
  hide_interfaces(tree);
  const auto status = [&](const Command& arguments) {
    return run(doctor_command(join({{"--root", tree.root()}, arguments}))).status;
  };
  tree.set_memlock("4294967296");
  EXPECT_EQ(status({"--fail-on", "warning"}), 3);
  EXPECT_EQ(status({"--fail-on", "error"}), 0);
  tree.set_memlock("65536");
  EXPECT_EQ(status({}), 0);
  EXPECT_EQ(status({"--fail-on", "error"}), 3);
  EXPECT_EQ(status({"--fail-on", "error", "--np", "2"}), 3);
}

TEST(DoctorCommand, NamesStayTextWhateverTheyHold) {
  const TestHost tree{"0123"};
  hide_interfaces(tree);
  tree.write("sys/class/infiniband/bad\xff\"/ports/1/state", "1: DOWN");
  tree.write("sys/class/infiniband/bad\xff\"/ports/1/link_layer", "InfiniBand");
  for (const Command& where : {Command{}, Command{"--np", "2"}}) {
    const Finished done =
        run(doctor_command(join({{"--json", "--root", tree.root()}, where}), {"NCCL_IB_HCA=bad"}));
    ASSERT_EQ(done.status, 0) << done.err;
    EXPECT_EQ(findings_of(done), Json::parse(R"([["link_down", "0123", "bad\ufffd\""]])"));
  }
}

TEST(DoctorCommand, RefusesBadInputWithTheCause) {
  const std::initializer_list<std::pair<Command, const char*>> cases{
      {{"--root", "/nonexistent"}, "has no sys folder"},
      {{"--root", "/nonexistent", "--np", "2"}, "has no sys folder"},
      {{"--watch", "0"}, "--watch"},
      {{"--fail-on", "always"}, "warning"},
      {{"--np", "0"}, "--np"},
      {{"--hostfile", "/nonexistent"}, "there is no file"}};
  for (const auto& [arguments, cause] : cases) {
    const Finished done = run(join({{program("fabscope"), "doctor", "--json"}, arguments}));
    EXPECT_EQ(done.status, 2) << cause;
    EXPECT_THAT(done.err, HasSubstr(cause));
    EXPECT_EQ(done.out, "");
  }
}

TEST(DoctorCommand, FailsIfMpirunDoes) {
  const Finished done = run(doctor_command({"--json", "--", "--no-such-option"}));
  EXPECT_EQ(done.status, 1);
  EXPECT_THAT(done.err, HasSubstr("could not probe every host"));
  EXPECT_EQ(done.out, "");
}

}  // namespace
}  // namespace fabscope::testing
