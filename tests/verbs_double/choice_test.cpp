// Which transport is opened, on which ports, and what is refused.
#include <sys/syscall.h>

#include <thread>

#include "analysis/trace/rank_trace.h"
#include "launch/lab/lab.h"
#include "plugin/transport/interfaces.h"
#include "tests/support/dgx_tree.h"
#include "tests/verbs_double/two_nics.h"

namespace {
std::atomic<bool> is_gvisor{false};
}

/// gVisor refuses a control message that it does not know, whatever options the socket took.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved.
extern "C" ssize_t sendmsg(int socket, const msghdr* message, int flags) {
  const cmsghdr* first = CMSG_FIRSTHDR(message);
  if (is_gvisor && first && first->cmsg_type == SO_TIMESTAMPING) return errno = EINVAL, -1;
  return ::syscall(SYS_sendmsg, socket, message, flags);
}

namespace fabscope::testing {
namespace {

class OnADgx : public ::testing::Test {
 protected:
  OnADgx() {
    settings.sysfs = tree.sysfs();
    settings.interfaces = plugin::NameFilter{"lo"};
    settings.verbs.library = FABSCOPE_VERBS_DOUBLE;
    verbs_double::reset_verbs_double({.sysfs = tree.sysfs()});
  }

  [[nodiscard]] std::string refusal() const try {
    return std::string{"it opened "} + plugin::open_transport(settings)->name();
  } catch (const std::exception& error) {
    return error.what();
  }

  DgxTree tree{{.is_roce = true}};
  plugin::TransportSettings settings;
};

TEST_F(OnADgx, TheDevicesAreTheRailsInPciOrderAndOnlyTheyNeedTheGid) {
  settings.verbs.gid.index = 3;
  const auto transport = plugin::open_transport(settings);
  EXPECT_STREQ(transport->name(), "verbs");
  std::vector<std::string> names;
  for (const plugin::Device& device : transport->devices()) names.push_back(device.name);
  EXPECT_THAT(names, ElementsAre("mlx5_0", "mlx5_3", "mlx5_4", "mlx5_5", "mlx5_6", "mlx5_9",
                                 "mlx5_10", "mlx5_11"));
}

TEST_F(OnADgx, TcpIsNoFallbackAndTheRefusalNamesThePortAndTheFix) {
  const auto says = [](const char* why) {
    return AllOf(HasSubstr(why), HasSubstr("--transport tcp or set NCCL_IB_DISABLE=1"));
  };
  settings.verbs.gid.index = 3;
  tree.set(9, "gids/3", "::");
  EXPECT_THAT(refusal(), says("mlx5_9:1 has no GID at index 3"));
  tree.set(6, "link_layer", "InfiniBand");
  EXPECT_THAT(refusal(), says("mixed kinds: InfiniBand (mlx5_6:1) and RoCE"));
  tree.unplug(3);
  EXPECT_THAT(refusal(), says("mlx5_3:1 is rail 1, but its state is DOWN"));
  settings.verbs.ports = plugin::NameFilter{"bnxt"};
  EXPECT_THAT(refusal(), says("mlx5_11:1 (not in NCCL_IB_HCA)"));

  settings.verbs.disabled = true;
  EXPECT_EQ(refusal(), "it opened tcp");
  settings.verbs.disabled = false;
  std::filesystem::remove_all(tree.sysfs() / "class/infiniband");
  EXPECT_EQ(refusal(), "it opened tcp");
}

TEST_F(OnADgx, ARunPrintsAndRecordsItsPortsOrRefusesToStart) {
  const ScratchFolder scratch;
  const auto run_into = [&](const char* folder) {
    return run({"env", "-u", "FABSCOPE_TRANSPORT", "SYSFS_PATH=" + tree.sysfs().string(),
                std::string{"NCCL_IBVERBS_LIB="} + FABSCOPE_VERBS_DOUBLE, program("fabscope"),
                "run", "allreduce", "--np", "1", "--size", "1K", "--backend", "host", "--out",
                scratch.path() / folder});
  };
  const Finished sound = run_into("sound");
  ASSERT_EQ(sound.status, 0) << sound.err;
  EXPECT_THAT(sound.err,
              HasSubstr(std::string{"ports: "} + DgxTree::rails + "; left out: mlx5_1:1"));
  const auto trace = trace::read_rank_trace(scratch.path() / "sound/rank-00000.h5", false);
  EXPECT_EQ(trace.text("fabric_ports"), DgxTree::rails);
  EXPECT_EQ(trace.text("ports_left_out"),
            "mlx5_1:1, mlx5_2:1, mlx5_7:1, mlx5_8:1 (not beside a GPU)");

  tree.unplug(10);
  const Finished sick = run_into("sick");
  EXPECT_EQ(sick.status, 2);
  EXPECT_THAT(sick.err, HasSubstr("mlx5_10:1 is rail 6"));
  EXPECT_FALSE(std::filesystem::exists(scratch.path() / "sick"));
}

TEST(SetUpInterface, IsTheOneThatNcclTakes) {
  const Finished done =
      Process{[] {
        isolate_network();
        const std::string ip = find_program("ip").value();
        const auto add = [&](const std::string& name, const char* address) {
          run({ip, "link", "add", name, "up", "type", "veth", "peer", "name", "x" + name});
          run({ip, "link", "set", "x" + name, "up"});
          run({ip, "address", "add", address, "dev", name});
          eventually([&] {
            return run({ip, "link", "show", name}).out.find("state UP") != std::string::npos;
          });
        };
        plugin::TransportSettings settings;
        const auto say = [&] { fmt::print("{} ", plugin::setup_address(settings).host()); };
        say();
        add("docker0", "10.0.0.1/24");
        add("eth0", "10.0.1.1/24");
        add("eth1", "10.0.2.1/24");
        say();
        settings.root_address = "10.0.2.9:2345";
        say();
        add("ibp24s0", "10.0.3.1/24");
        say();
        settings.interfaces = plugin::NameFilter{"eth"};
        say();
        std::fflush(stdout);
      }}.wait();
  if (done.out.empty()) GTEST_SKIP() << lacking("lab", done.err);
  EXPECT_EQ(done.out, "127.0.0.1 10.0.1.1 10.0.2.1 10.0.3.1 10.0.1.1 ") << done.err;
}

TEST_F(TwoNics, TcpGoesWithoutTheKernelsStampsUnderGvisor) {
  settings.transport = "tcp";
  const bool has_stamps = open().clock.has_value();
  is_gvisor = true;
  EXPECT_FALSE(open().clock);
  connect(-1, 0);
  EXPECT_NO_THROW(carry(5000));
  is_gvisor = false;
  if (!has_stamps) GTEST_SKIP() << "this kernel has no stamps to lose";
}

TEST_F(TwoNics, AShortPhaseHasTheCountersOfADriverThatRenewsThemEachSecond) {
  std::filesystem::remove(in_sysfs("devices/pci0000:16/0000:17:00.0/driver"));
  link("devices/pci0000:16/0000:17:00.0/driver", "bus/pci/drivers/bnxt_en");
  const std::string counter = "class/infiniband/mlx5_0/ports/1/hw_counters/tx_bytes";
  put(counter, "1000");
  connect();
  recording->journal.end_phase();
  recording->sampler.sample_at_barrier();
  recording->journal.begin_phase(recording->recorder.name("trial"), 0, spool::PhaseKind::measured,
                                 0);
  step = recording->journal.attribution(recording->journal.add(spool::Operation{}));
  carry(5000);
  recording->journal.end_phase();
  std::jthread driver{[&] {
    std::this_thread::sleep_for(std::chrono::milliseconds{300});
    put(counter, "6000");
  }};
  recording->sampler.sample_at_barrier();
  driver.join();  // The analysis forks.
  const Report report = analyze();
  const RawTrace trace{folder, 0};
  EXPECT_THAT(trace.numbers("counter_deltas/phase"), ::testing::UnorderedElementsAre(-1, 1));
  EXPECT_THAT(trace.numbers("counter_deltas/delta"), Each(5000));
  // As on a virtual function, there is no count of the port's own bytes.
  const PortHealth& port = report.ports.at(0);
  EXPECT_DOUBLE_EQ(port.sent.value().mean, 5000 * 8 / port.duration.count() / 400e9);
}

}  // namespace
}  // namespace fabscope::testing
