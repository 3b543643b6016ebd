// Cabling files, pass marks, and what lldpcli, ethtool and ibtracert print.
#include "analysis/hosts/links/cabling.h"
#include "analysis/hosts/links/marks.h"
#include "launch/links/neighbours.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

using namespace links;

std::string cables_in(const std::string& text) {
  const ScratchFolder folder;
  std::string all;
  for (const auto& [ends, rate] : read_cabling(write_file(folder, "cables.csv", text))) {
    for (const End& end : ends) all += end.name + "|" + end.port + "|" + end.address + "|";
    all += std::to_string(std::llround(rate / 1e9)) + ";";
  }
  return all;
}

TEST(Cabling, IsReadAsPeopleSaveIt) {
  for (const char* text :
       {"from,from_port,to,to_port,speed\nn1,eth0,leaf1,swp1,400G\n",
        "\xEF\xBB\xBFRack 4\r\n\r\nHost;NIC;Switch;Port;Speed;Label\r\n n1 ;eth0;leaf1;swp1;400 "
        "Gb/s;A\r\n;;;;;\r\n",
        "To\tTo Port\tFrom\tFrom Port\tRate\nleaf1\tswp1\tn1\teth0\t400G",
        "from,from_port,to,to_port,speed\nn1,eth0,leaf1,swp1,400G\nLEAF1,swp1,n1.site,eth0,400G\n"})
    EXPECT_EQ(cables_in(text), "n1|eth0||leaf1|swp1||400;") << text;
  EXPECT_EQ(cables_in("from,from_port,to,to_port,to_address\na,1,b,2,10.0.0.1/31"),
            "a|1||b|2|10.0.0.1|0;");
}

TEST(Cabling, NamesWhatIsWrongWithIt) {
  const std::string head = "from,from_port,to,to_port,speed,to_address\n";
  for (const auto& [text, cause] : std::map<std::string, std::string>{
           {"a,b\n1,2\n", "from,from_port,to,to_port"},
           {head, "lists no cable"},
           {head + "a,,b,2\n", "a port at each end"},
           {head + "a,1,b,2,400\n", "400G"},
           {head + "a,1,b,2,,10.0.0\n", "no IPv4 address"},
           {head + "a,1,b,2\nc,1,b,2\n", "port 2 of b has a cable in an earlier row"}})
    EXPECT_THAT(refusal([&] { cables_in(text); }), HasSubstr(cause)) << text;
}

TEST(Marks, AFileReplacesThoseThatItHas) {
  const ScratchFolder folder;
  const auto read = [&](const std::string& text) {
    return read_marks(write_file(folder, "marks.toml", text),
                      read_marks(FABSCOPE_SOURCE_DIR "/launch/suites/pass-marks.toml"));
  };
  const Marks marks = read("link-of-peers = \"50%\"\r\n");
  EXPECT_EQ(marks.link_of_peers, 0.5);
  EXPECT_EQ(marks.link_of_predicted, 0.9);
  EXPECT_THAT(refusal([&] { read("link-of-peer = \"50%\""); }), HasSubstr("link-of-peers"));
  EXPECT_THAT(refusal([&] { read("link-loss = \"200%\""); }), HasSubstr("link-loss"));
}

TEST(Neighbours, APortThatLldpKnowsByItsMacGoesByItsDescription) {
  const std::string neighbour = R"({"name": "eth0", "chassis": [{"name": [{"value": "leaf1"}]}],
      "port": [{"id": [{"type": "mac", "value": "02:00:00:00:00:01"}], "descr": [{"value": "swp7"}]}]})";
  const auto parsed = [](const std::string& list) {
    const End end = parse_lldp(R"({"lldp": [{"interface": [)" + list + "]}]}");
    return end.name + "|" + end.port;
  };
  EXPECT_EQ(parsed(neighbour), "leaf1|swp7");
  EXPECT_EQ(parsed(neighbour + "," + neighbour), "|") << "with two, either may be the switch";
  EXPECT_EQ(parse_lldp("lldpd is not running").name, "");
}

TEST(Neighbours, AModulesPowerIsThatOfItsWeakestLane) {
  Nic nic;
  parse_module(
      "\tVendor SN                                 : AB12\n"
      "\tTransmit avg optical power (Channel 1)    : 1.2000 mW / 0.79 dBm\n"
      "\tRcvr signal avg optical power(Channel 1)  : 0.9000 mW / -0.46 dBm\n"
      "\tRcvr signal avg optical power(Channel 2)  : 0.0500 mW / -13.01 dBm\n"
      "\tLaser output power low alarm threshold    : 0.0100 mW / -20.00 dBm\n",
      nic);
  EXPECT_EQ(nic.texts["module_serial"], "AB12");
  EXPECT_EQ(nic.numbers["weakest_rx_mw"], 0.05);
  EXPECT_EQ(nic.numbers["weakest_tx_mw"], 1.2);
}

TEST(Neighbours, AnInfinibandPathHasBothPortsOfEachCable) {
  const Path path = parse_ibtracert(R"(From ca {0x1} portnum 1 lid 3-3 "n1 mlx5_0"
[1] -> switch port {0x10}[5] lid 1-1 "MF0;leaf-a:MQM9700/U1"
[33] -> switch port {0x20}[2] lid 2-2 "Quantum-2 Mellanox Technologies"
[7] -> ca port {0x2}[1] lid 4-4 "n2 mlx5_0"
To ca {0x2} portnum 1 lid 4-4 "n2 mlx5_0"
)");
  std::string hops;
  for (const auto& [end, from] : path.hops) hops += from + ">" + end.name + ":" + end.port + " ";
  EXPECT_EQ(hops, "1>leaf-a:5 33>0x20:2 ");
  EXPECT_EQ(path.length, 2);
}

}  // namespace
}  // namespace fabscope::testing
