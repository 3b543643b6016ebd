// Which ports are taken for the fabric, on hosts of several builds.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <fstream>

#include "analysis/hosts/doctor/output.h"
#include "plugin/health/fabric_ports.h"
#include "plugin/health/pci_tree.h"
#include "tests/doctor/test_host.h"
#include "tests/support/dgx_tree.h"

namespace fabscope::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

constexpr const char* ndr = "400 Gb/sec (4X NDR)";

plugin::PortChoice choice_on(const DgxTree& tree, const std::string& filter = "") {
  return plugin::choose_rdma_ports(tree.sysfs(), plugin::NameFilter{filter});
}

doctor::Host facts_of(const DgxTree& tree) {
  TestKernel kernel;
  return doctor::gather({tree.root(), kernel, {}, [] { return Seconds{1}; }});
}

TEST(FabricPorts, OfADgxAreItsEightComputeNicsWhichTheDoctorFindsSound) {
  for (const bool is_b300 : {false, true}) {
    for (const bool has_gpus : {true, false}) {
      const DgxTree tree{{.is_b300 = is_b300, .has_gpus = has_gpus}};
      const std::string left_out =
          fmt::format("mlx5_1:1, mlx5_2:1, mlx5_7:1, mlx5_8:1 ({})",
                      has_gpus ? "not beside a GPU" : "not on a PCIe switch");
      EXPECT_EQ(choice_on(tree).rails_text(), DgxTree::rails);
      EXPECT_EQ(choice_on(tree).left_out_text(), left_out);
      EXPECT_EQ(choice_on(tree).problem(), "");

      const std::vector hosts{facts_of(tree)};
      const doctor::Diagnosis diagnosis = doctor::diagnose(hosts);
      const std::string text = text_report(hosts, diagnosis);
      EXPECT_EQ(hosts[0].ports.size(), 8);
      EXPECT_TRUE(diagnosis.findings.empty()) << text;
      EXPECT_THAT(text, HasSubstr("Left out on dgx: " + left_out));
    }
  }
}

TEST(FabricPorts, ASickRailKeepsItsPlace) {
  for (const bool has_gpus : {true, false}) {
    const DgxTree tree{{.has_gpus = has_gpus}};
    const auto problem = [&] {
      EXPECT_EQ(choice_on(tree).rails_text(), DgxTree::rails);
      return choice_on(tree).problem();
    };
    tree.set(0, "rate", "100 Gb/sec (1X NDR)");
    EXPECT_EQ(problem(), "");
    tree.set(9, "link_layer", "Ethernet");
    EXPECT_THAT(problem(), AllOf(HasSubstr("mixed kinds"), HasSubstr("RoCE (mlx5_9:1)")));
    EXPECT_EQ(doctor::diagnose({facts_of(tree)}).findings.at(0).cause, "mixed_ports");
    tree.set(5, "state", "2: INIT");
    EXPECT_THAT(problem(), AllOf(HasSubstr("mlx5_5:1 is rail 3"), HasSubstr("subnet manager")));
    tree.unplug(4);
    EXPECT_THAT(problem(), HasSubstr("mlx5_4:1 is rail 2, but its state is DOWN"));
  }
}

TEST(FabricPorts, StorageDoesNotStandInForAFabricThatIsDown) {
  const DgxTree tree{{}};
  for (const int nic : {0, 3, 4, 5, 6, 9, 10, 11}) tree.unplug(nic);
  EXPECT_EQ(choice_on(tree).rails_text(), DgxTree::rails);
}

TEST(FabricPorts, NcclIbHcaDecides) {
  const DgxTree tree{{}};
  EXPECT_EQ(choice_on(tree, "=mlx5_7,mlx5_1,mlx5_10").rails_text(),
            "mlx5_1:1, mlx5_7:1, mlx5_10:1");
  EXPECT_THAT(choice_on(tree, "^mlx5_3").left_out_text(),
              HasSubstr("mlx5_3:1 (not in NCCL_IB_HCA)"));
  // Among the ports that a prefix admits, NCCL goes by distance too.
  EXPECT_EQ(choice_on(tree, "mlx5").rails_text(), DgxTree::rails);
  EXPECT_THAT(choice_on(tree, "=mlx5_1,mlx5_2").problem(), HasSubstr("mixed kinds"));
}

TEST(FabricPorts, AStorageNicOnAGpusSwitchIsNoRail) {
  const DgxTree tree{{}};
  tree.add_nic(
      12, tree.add_pci_device({"0000:15:01.0", "0000:16:00.0", "0000:17:04.0", "0000:1c:00.0"}, 0),
      true, ndr);
  EXPECT_EQ(choice_on(tree).rails_text(), DgxTree::rails);
  EXPECT_THAT(choice_on(tree).left_out_text(), HasSubstr("mlx5_12:1 (RoCE, unlike the rails)"));
}

TEST(FabricPorts, SecondPortsAreRailsIfTheyAreCabled) {
  const DgxTree tree{{}};
  const auto first_ports = choice_on(tree).rails;
  for (int nic = 20; const plugin::HostPort& rail : first_ports) {
    std::vector<std::string> chain = plugin::pci_addresses(rail.pci_path);
    chain.back().back() = '1';
    tree.add_nic(nic, tree.add_pci_device(chain, 0), false, ndr);
    tree.unplug(nic++);
  }
  EXPECT_EQ(choice_on(tree).rails_text(), DgxTree::rails);
  EXPECT_THAT(choice_on(tree).left_out_text(), HasSubstr("mlx5_27:1 (no link)"));
  for (int nic = 20; nic < 27; ++nic)
    tree.set(nic, "state", "4: ACTIVE"), tree.set(nic, "rate", ndr);
  EXPECT_THAT(choice_on(tree).problem(), HasSubstr("mlx5_27:1 is rail 15"));
}

TEST(FabricPorts, VirtualFunctionsAreRailsOnlyInAContainerThatIsGivenThem) {
  const DgxTree tree{{}};
  const std::filesystem::path physical = choice_on(tree).rails.at(1).pci_path;
  std::vector<std::string> chain = plugin::pci_addresses(physical);
  chain.back().back() = '3';
  const auto function = tree.add_pci_device(chain, 0);
  tree.add_nic(12, function, false, ndr);
  std::filesystem::create_directory_symlink(physical, function / "physfn");
  EXPECT_EQ(choice_on(tree).rails_text(), DgxTree::rails);

  for (int nic = 0; nic <= 12; ++nic) {
    std::filesystem::create_directories(
        tree.sysfs() /
        fmt::format("class/infiniband/mlx5_{0}/device/infiniband_verbs/uverbs{0}", nic));
  }
  std::filesystem::create_directories(tree.root() / "dev/infiniband/uverbs12");
  EXPECT_EQ(choice_on(tree).rails_text(), "mlx5_12:1");
}

TEST(FabricPorts, WithNoPcieTreeToGoByTheyAreTheNicsWithTheMostBandwidth) {
  const DgxTree tree{{.has_gpus = false}};
  std::filesystem::remove_all(tree.sysfs() / "class/infiniband");
  for (const int nic : {0, 1, 2}) {
    tree.add_nic(nic, tree.add_pci_device({fmt::format("010{}:00:00.0", 3 - nic)}, 0), nic == 2,
                 nic == 2 ? "100 Gb/sec (4X EDR)" : ndr);
  }
  EXPECT_EQ(choice_on(tree).rails_text(), "mlx5_1:1, mlx5_0:1");
}

TEST(FabricPorts, InterfacesForTcpFollowTheSameRules) {
  const DgxTree tree{{}};
  std::vector<plugin::HostPort> interfaces{{.device = "lo", .state = "ACTIVE", .has_link = true}};
  for (plugin::HostPort port : choice_on(tree, "=mlx5_1,mlx5_3,mlx5_10").rails) {
    port.device.replace(0, 5, "eth");
    port.number = 0;
    port.link = "";
    interfaces.push_back(port);
  }
  interfaces.back().rate_bits_per_s /= 2;
  EXPECT_EQ(plugin::choose_interfaces(interfaces, tree.sysfs(), plugin::NameFilter{}).rails_text(),
            "eth3, eth10");
}

TEST(NearestPort, IsOnTheGpusSwitchOrElseItsNumaNodeAndEqualsAreTakenInTurn) {
  const DgxTree tree{{}};
  const auto gpus = plugin::find_gpus(tree.sysfs());
  const auto paths = [&](const char* filter) {
    std::vector<std::string> all;
    for (const plugin::HostPort& rail : choice_on(tree, filter).rails) all.push_back(rail.pci_path);
    return all;
  };
  ASSERT_EQ(gpus.size(), 8);
  for (std::size_t gpu = 0; gpu < 8; ++gpu) {
    EXPECT_EQ(plugin::nearest_port(gpus[gpu], paths(""), 0), gpu);
    EXPECT_EQ(plugin::nearest_port(gpus[gpu], paths("=mlx5_1,mlx5_2,mlx5_7,mlx5_8"), gpu),
              gpu / 4 * 2 + gpu % 2);
    EXPECT_EQ(plugin::nearest_port("", paths(""), gpu), gpu);
  }
}

}  // namespace
}  // namespace fabscope::testing
