#include "plugin/health/counters.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <linux/rtnetlink.h>
#include <net/if.h>

#include "plugin/health/vocabulary.h"
#include "tests/doctor/test_host.h"
#include "tests/support/process.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;
namespace netlink = plugin::netlink;
using plugin::CounterReader;
using Names = std::vector<std::string>;
using Values = std::map<std::string, std::optional<std::uint64_t>>;

Values read(CounterReader& reader) {
  Values values;
  const auto reading = reader.read();
  for (std::size_t i = 0; i < reading.size(); ++i) values[reader.names().at(i)] = reading[i];
  return values;
}

/// From pairs of hexadecimal digits, with spaces anywhere between them.
netlink::Buffer bytes(std::string hex) {
  std::erase(hex, ' ');
  netlink::Buffer buffer;
  for (std::size_t at = 0; at < hex.size(); at += 2) {
    buffer.push_back(static_cast<std::byte>(std::stoi(hex.substr(at, 2), nullptr, 16)));
  }
  return buffer;
}

class Counters : public ::testing::Test {
 protected:
  /// An RDMA port on eth0.
  TestInterface& make_port(const std::string& driver) {
    tree.link(device / "device/driver", "drivers/" + driver);
    tree.write(port / "link_layer", "Ethernet");
    tree.write(port / "gid_attrs/ndevs/0", "eth0");
    return kernel.add("eth0", driver);
  }
  void set(const std::string& file, std::uint64_t value) {
    tree.write(port / file, std::to_string(value));
  }
  plugin::CounterSource source() { return plugin::rdma_counter_source(tree.root() / port, kernel); }
  CounterReader open() { return {source(), kernel}; }
  Values read_once() {
    CounterReader reader = open();
    return read(reader);
  }

  const fs::path device = "nic0";
  const fs::path port = device / "ports/1";
  Tree tree;
  TestKernel kernel;
};

TEST_F(Counters, Mlx5CountsThePortNotTheInterface) {
  TestInterface& eth = make_port("mlx5_core");
  eth.link.statistics->tx_bytes = 7;
  eth.statistics = {{"tx_bytes", 7},        {"tx_bytes_phy", 9000},
                    {"tx_packets_phy", 3},  {"rx_prio3_pause", 12},
                    {"tx_prio3_pause", 4},  {"rx_prio3_pause_duration", 340},
                    {"rx_discards_phy", 5}, {"link_down_events_phy", 2}};
  set("counters/port_xmit_data", 2000);
  set("counters/port_rcv_packets", 50);
  set("counters/symbol_error", 0);  // It means nothing on Ethernet.
  set("hw_counters/np_ecn_marked_roce_packets", 6);
  set("hw_counters/local_ack_timeout_err", 1);
  EXPECT_EQ(read_once(), (Values{{"tx_bytes", 9000},
                                 {"tx_packets", 3},
                                 {"rdma_tx_bytes", 8000},
                                 {"rdma_rx_packets", 50},
                                 {"pfc_rx_pauses_prio3", 12},
                                 {"pfc_tx_pauses_prio3", 4},
                                 {"pfc_rx_pause_us_prio3", 340},
                                 {"ecn_marked_packets", 6},
                                 {"ack_timeouts", 1},
                                 {"rx_discards", 5},
                                 {"link_downs", 2}}));
}

TEST_F(Counters, AVirtualFunctionHasNoCountersOfThePort) {
  make_port("mlx5_core").statistics = {{"tx_bytes_phy", 0},
                                       {"rx_packets_phy", 0},
                                       {"rx_crc_errors_phy", 0},
                                       {"rx_vport_rdma_unicast_packets", 40},
                                       {"rx_vport_rdma_multicast_packets", 2}};
  EXPECT_EQ(read_once(), (Values{{"rdma_rx_packets", 42}, {"link_downs", 0}}));
}

TEST_F(Counters, BroadcomIsReadUnderItsOldAndNewNames) {
  make_port("bnxt_en").statistics = {{"rx_bytes", 500}, {"pfc_pri5_tx_duration_us", 9}};
  set("hw_counters/rx_bytes", 400);
  set("hw_counters/to_retransmits", 3);
  set("hw_counters/packet_seq_err", 4);
  EXPECT_EQ(read_once(), (Values{{"rx_bytes", 500},
                                 {"rdma_rx_bytes", 400},
                                 {"pfc_tx_pause_us_prio5", 9},
                                 {"ack_timeouts", 3},
                                 {"sequence_naks", 4},
                                 {"link_downs", 0}}));
  EXPECT_EQ(open().refresh_interval(), std::chrono::seconds{1});
}

TEST_F(Counters, IntelsPartsAreAddedOnlyWhenAllAreThere) {
  make_port("ice").statistics = {{"rx_unicast.nic", 100},
                                 {"rx_multicast.nic", 20},
                                 {"rx_broadcast.nic", 3},
                                 {"tx_unicast.nic", 1}};
  set("hw_counters/RxECNMrkd", 8);
  EXPECT_EQ(read_once(),
            (Values{{"rx_packets", 123}, {"ecn_marked_packets", 8}, {"link_downs", 0}}));
}

TEST_F(Counters, SoftRoceTakesItsBytesFromItsParent) {
  tree.write(device / "parent", "veth0");
  kernel.add("veth0", "veth", "veth").link.statistics->tx_bytes = 4154;
  set("hw_counters/rcvd_pkts", 5);
  const Values values = read_once();
  EXPECT_EQ(values.at("tx_bytes"), 4154);
  EXPECT_EQ(values.at("rdma_rx_packets"), 5);
  EXPECT_FALSE(values.contains("crc_errors"));
}

TEST_F(Counters, InfiniBandCountsWordsAndSticksAtItsMaximum) {
  tree.write(port / "link_layer", "InfiniBand");
  set("counters/port_rcv_data", 5'000'000'000);
  set("counters/symbol_error", 65534);
  tree.write(port / "counters/link_downed", "N/A (no PMA)");
  CounterReader reader = open();
  EXPECT_EQ(read(reader), (Values{{"rx_bytes", 20'000'000'000}, {"symbol_errors", 65534}}));
  set("counters/symbol_error", 65535);
  EXPECT_EQ(read(reader).at("symbol_errors"), std::nullopt);
  set("counters/symbol_error", 2);  // Cleared.
  EXPECT_EQ(read(reader).at("symbol_errors"), 65534);
  set("counters/symbol_error", 5);
  EXPECT_EQ(read(reader).at("symbol_errors"), 65537);
}

TEST_F(Counters, AWrapIsUndoneAndAResetAddsNothing) {
  make_port("mlx5_core");
  set("hw_counters/out_of_sequence", 1);
  CounterReader reader = open();
  const std::initializer_list<std::pair<std::uint64_t, std::uint64_t>> steps{
      {4'294'967'290, 4'294'967'290},
      {4, 4'294'967'300},  // Ten more.
      {3'000'000'004, 7'294'967'300},
      {0, 7'294'967'300},  // A glitch.
      {3'000'000'005, 7'294'967'301},
      {0, 7'294'967'301},  // A reset.
      {0, 7'294'967'301},
      {6, 7'294'967'307}};
  for (const auto& [shown, total] : steps) {
    set("hw_counters/out_of_sequence", shown);
    EXPECT_EQ(read(reader).at("out_of_sequence"), total) << shown;
  }
}

TEST_F(Counters, ReadingsResumeAfterADriversReload) {
  const TestInterface before = make_port("mlx5_core");
  kernel.interfaces["eth0"].statistics = {{"rx_packets_phy", 1000}};
  set("hw_counters/np_cnp_sent", 70);
  CounterReader reader = open();
  read(reader);

  kernel.interfaces.clear();
  tree.write(port / "hw_counters/np_cnp_sent", "");
  tree.remove(port / "hw_counters");
  EXPECT_EQ(read(reader), (Values{{"rx_packets", {}}, {"cnps_sent", {}}, {"link_downs", {}}}));

  kernel.interfaces["eth0"] = before;
  kernel.interfaces["eth0"].statistics = {{"a_new_queue", 999'999}, {"rx_packets_phy", 5}};
  set("hw_counters/np_cnp_sent", 1);
  read(reader);
  kernel.interfaces["eth0"].statistics["rx_packets_phy"] = 15;
  set("hw_counters/np_cnp_sent", 3);
  EXPECT_EQ(read(reader), (Values{{"rx_packets", 1010}, {"cnps_sent", 72}, {"link_downs", 0}}));
}

TEST_F(Counters, ABondIsTheSumOfItsMembersUnderAVlan) {
  make_port("mlx5_core").statistics = {{"rx_packets_phy", 10}, {"rx_prio3_pause", 1}};
  kernel.add("eth1", "mlx5_core").statistics = {{"rx_packets_phy", 32}};
  const int bond = kernel.add("bond0", "bonding", "bond").link.index;
  kernel.add("bond0.7", "802.1Q VLAN Support", "vlan").link.lower = bond;
  for (const char* member : {"eth0", "eth1"}) kernel.interfaces[member].link.master = bond;
  tree.write(port / "gid_attrs/ndevs/0", "bond0.7");
  EXPECT_EQ(source().interfaces, (Names{"eth0", "eth1"}));
  EXPECT_EQ(read_once(), (Values{{"rx_packets", 42}, {"link_downs", 0}}));
}

TEST_F(Counters, WhatDoesNotExistHasNone) {
  EXPECT_EQ(CounterReader({tree.root() / "missing", {"missing0"}}).names(), Names{});
  EXPECT_EQ(CounterReader({{}, {std::string(300, 'x')}}).names(), Names{});
}

TEST_F(Counters, LoopbackCountsWhatIsSentOnIt) {
  CounterReader reader{plugin::interface_counter_source("lo")};
  const Descriptor socket{::socket(AF_INET, SOCK_DGRAM, 0)};
  sockaddr_in own{AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
  auto* address = reinterpret_cast<sockaddr*>(&own);
  socklen_t size = sizeof own;
  ASSERT_EQ(::bind(socket.get(), address, size), 0);
  ASSERT_EQ(::getsockname(socket.get(), address, &size), 0);
  const Values before = read(reader);
  ASSERT_EQ(::sendto(socket.get(), std::string(5000, 'x').data(), 5000, 0, address, size), 5000);
  const Values after = read(reader);
  EXPECT_GE(*after.at("tx_bytes") - *before.at("tx_bytes"), 5028);
  EXPECT_FALSE(after.contains("crc_errors"));
}

TEST(Vocabulary, FaultsAreWhatNoHealthyFabricCounts) {
  for (const char* name : {"crc_errors", "ack_timeouts", "link_downs", "pause_storm_errors"}) {
    EXPECT_TRUE(plugin::is_fault_counter(name)) << name;
  }
  for (const char* name : {"tx_bytes", "pfc_rx_pauses_prio3", "fec_corrected_bits", "unknown"}) {
    EXPECT_FALSE(plugin::is_fault_counter(name)) << name;
  }
}

TEST(Vocabulary, IsDocumented) {
  const std::string page = read_file(FABSCOPE_SOURCE_DIR "/docs/counters.md");
  for (const plugin::Word& word : plugin::vocabulary()) {
    std::string name = word.name;
    if (name.find("_prio") != std::string::npos) name.back() = 'N';
    EXPECT_NE(page.find('`' + name + '`'), std::string::npos) << name;
  }
}

TEST(Netlink, ALinkIsParsedFromItsBytes) {
  const netlink::Buffer message = bytes(
      "00 00 0100 07000000 43100100 00000000"     // Index 7, up and running.
      "0b00 0300 65746830 2e3500 00"              // eth0.5
      "0800 0400 28230000"                        // MTU 9000
      "0800 0500 02000000"                        // On index 2.
      "0800 3000 03000000"                        // Its carrier fell 3 times.
      "1000 1280 0900 0100 766c616e 00 000000");  // A vlan; the nesting flag is set.
  const plugin::NetLink link = plugin::parse_link(message);
  EXPECT_EQ(std::tie(link.name, link.kind), std::tuple("eth0.5", "vlan"));
  EXPECT_EQ(std::tie(link.index, link.lower, link.mtu), std::tuple(7, 2, 9000));
  EXPECT_TRUE(link.flags & IFF_RUNNING);
  EXPECT_EQ(link.carrier_downs, 3);
  EXPECT_FALSE(link.statistics);
  for (std::size_t size = 0; size < message.size(); ++size) {
    EXPECT_EQ(plugin::parse_link(netlink::View{message}.first(size)).kind, "") << size;
  }
}

TEST(Netlink, DcbIsParsedFromItsBytes) {
  const netlink::Buffer message = bytes(
      "00 15 0000"                           // DCB_CMD_IEEE_GET
      "0900 0100 65746830 00 000000"         // eth0
      "ec00 0d00"                            // IEEE:
      "3f00 0100 01 08 00 0a5a000000000000"  //   ETS: willing, with shares of 10 and 90,
      "0000000000000000 0202000000000000"    //   for two classes that use ETS,
      "0000000100000200" +                   //   and priorities 3 and 6 in classes 1 and 2.
      std::string(50, '0') +
      "8c00 0200 08 08" + std::string(268, '0') +  //   PFC on priority 3.
      "1c00 0300 0800 0100 05 03 1a00"             //   DSCP 26 is priority 3,
      "0800 0100 03 04 b712"                       //   UDP port 4791 is priority 4,
      "0800 0100 05 06 4000"                       //   and there is no DSCP 64.
      "0500 0e00 09 000000");                      // The host runs IEEE DCBX.
  const doctor::Dcb dcb = doctor::parse_dcb(message).value();
  EXPECT_EQ(dcb.pfc_mask, 8);
  EXPECT_EQ(dcb.dcbx_mode, 9);
  std::vector<int> map(64, -1);
  map[26] = 3;
  EXPECT_EQ(dcb.priority_of_dscp, map);
  EXPECT_TRUE(dcb.ets.value().willing);
  EXPECT_EQ(dcb.ets->percent, (std::array{10, 90, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(dcb.ets->algorithm, (std::array{2, 2, 0, 0, 0, 0, 0, 0}));
  EXPECT_EQ(dcb.ets->class_of_priority, (std::array{0, 0, 0, 1, 0, 0, 2, 0}));
  for (std::size_t size = 0; size < message.size() - 8; ++size) {
    EXPECT_FALSE(doctor::parse_dcb(netlink::View{message}.first(size))) << size;
  }
}

TEST(Netlink, AnAttributeOfNoLengthEndsTheList) {
  EXPECT_EQ(netlink::attributes(bytes("0400 0100 0000 0200 0400 0300")).size(), 1);
}

TEST(Netlink, TheKernelsRefusalIsAnErrorNumber) {
  const netlink::Answer answer = netlink::Socket{}.ask(
      RTM_GETLINK, netlink::request_about(netlink::bytes_of(ifinfomsg{}), IFLA_IFNAME, "missing0"));
  EXPECT_EQ(answer.error, ENODEV);
  EXPECT_TRUE(answer.messages.empty());
}

}  // namespace
}  // namespace fabscope::testing
