// Faults planted in a test host, and what the doctor says of them.
#include <fmt/format.h>
#include <gtest/gtest.h>
#include <net/if.h>

#include "analysis/hosts/doctor/output.h"
#include "tests/doctor/test_host.h"

namespace fabscope::testing {
namespace {

using doctor::Diagnosis;
using H = TestHost;
using Lines = std::vector<std::string>;

/// Such as "error link_down b mlx5_1".
Lines summary(const Diagnosis& diagnosis) {
  Lines lines;
  for (const doctor::Finding& finding : diagnosis.findings) {
    std::string line = fmt::format("{} {}", name_of(finding.severity), finding.cause);
    for (const std::string& part : {finding.place.host, finding.place.device}) {
      if (!part.empty()) line += " " + part;
    }
    lines.push_back(line);
  }
  return lines;
}

bool holds(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

/// Hosts named a, b and so on, with `change` made to the second. Their facts travel as under MPI.
std::vector<doctor::Host> cluster(int size, const std::function<void(H&)>& change) {
  std::vector<doctor::Host> hosts;
  for (int index = 0; index < size; ++index) {
    H host{std::string(1, static_cast<char>('a' + index))};
    if (index == 1) change(host);
    hosts.push_back(doctor::deserialize(serialize(host.gather())));
  }
  return hosts;
}

/// Host b, of which only mlx5_1 and the GPU beside it are in use.
Diagnosis diagnose_alone(const std::function<void(H&)>& change) {
  H host{"b"};
  host.remove("sys/class/infiniband/mlx5_0");
  host.remove("sys/bus/pci/devices" / H::gpu(0).filename());
  change(host);
  return doctor::diagnose({host.gather()});
}

void make_infiniband(H& host) {
  host.write(H::port(1) / "link_layer", "InfiniBand");
  host.write(H::port(1) / "counters/symbol_error", "0");
}

void use_vlan_priority(H& host) {
  host.eth(1).priority_of_dscp.clear();
  host.kernel.add("eth1.5", "", "vlan").link.lower = host.eth(1).link.index;
  host.set_gid(1, 3, "RoCE v2", ipv4_gid, "eth1.5");
}

void make_bond(H& host) {
  host.eth(0).link.master = host.eth(1).link.master =
      host.kernel.add("bond0", "bonding", "bond").link.index;
  host.write(H::port(1) / "gid_attrs/ndevs/0", "bond0");
}

void use_open_driver(H& host) {
  host.remove("sys/module/nvidia_peermem");
  host.write("proc/driver/nvidia/version",
             "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.133.20  Release Build");
}

struct Fault {
  std::string finding;
  std::string evidence;  ///< A part of it, as for the fix.
  std::string fix;
  std::function<void(H&)> plant;
};

void expect_only(const Diagnosis& diagnosis, const Fault& fault) {
  ASSERT_EQ(summary(diagnosis), Lines{fault.finding});
  EXPECT_PRED2(holds, diagnosis.findings[0].evidence, fault.evidence);
  EXPECT_PRED2(holds, diagnosis.findings[0].fix, fault.fix);
  EXPECT_FALSE(diagnosis.passed.contains(diagnosis.findings[0].check));
}

void expect_each_alone(const std::vector<Fault>& faults) {
  for (const Fault& fault : faults) expect_only(diagnose_alone(fault.plant), fault);
}

TEST(Doctor, FindsNothingOnACleanCluster) {
  const Diagnosis diagnosis = doctor::diagnose(cluster(3, [](H&) {}));
  EXPECT_EQ(summary(diagnosis), Lines{});
  EXPECT_EQ(diagnosis.passed,
            (std::set<std::string>{"acs", "clock", "cnp", "counters", "dcbx", "differences",
                                   "distance", "dscp", "ecn", "ets", "gid", "gpudirect", "link",
                                   "memlock", "mtu", "pcie", "pfc", "settings"}));
  ASSERT_FALSE(diagnosis.unchecked.empty());
  for (const doctor::Unchecked& each : diagnosis.unchecked) EXPECT_EQ(each.check, "switch");
}

TEST(Doctor, AcceptsOtherSoundSetUps) {
  const std::vector<std::function<void(H&)>> sound{
      [](H&) {}, make_infiniband, make_bond, use_open_driver,
      [](H& h) { use_vlan_priority(h), h.environment["NCCL_IB_SL"] = "3"; },
      [](H& h) {
        h.environment.clear(),
            h.write("etc/nccl.conf", "#NCCL_IB_TC=0\r\nNCCL_IB_TC=0x6a # RoCE\r");
      },
      [](H& h) { h.write("etc/nccl.conf", "NCCL_IB_TC=0"); },  // The environment wins.
      [](H& h) {
        h.environment.clear();
        h.write("sys/class/infiniband/mlx5_1/tc/1/traffic_class", "Global tclass=106");
      },
      [](H& h) { h.environment["NCCL_IB_TC"] = "162", h.eth(1).pfc.pfc_en = 1 << 5; },
      [](H& h) { h.environment["NCCL_IB_DISABLE"] = "1", h.set_memlock("65536"); },
      [](H& h) { h.environment["NCCL_IB_DISABLE"] = "2"; },
      // Traffic turns below the root port, and source validation redirects nothing.
      [](H& h) { h.set_acs(H::nic(1).parent_path().parent_path().parent_path(), 0x1d); },
      [](H& h) { h.set_acs(H::nic(1).parent_path(), 0x01); },
      [](H& h) { h.meanwhile = [&] { h.eth(1).statistics["rx_corrected_bits_phy"] += 99; }; }};
  for (std::size_t i = 0; i < sound.size(); ++i) {
    EXPECT_EQ(summary(diagnose_alone(sound[i])), Lines{}) << i;
  }
}

TEST(Doctor, FindsFaultsOfLinksAndAddresses) {
  expect_each_alone({
      {"error link_down b mlx5_1", "DOWN", "ip link set eth1 up",
       [](H& h) { h.write(H::port(1) / "state", "1: DOWN"); }},
      {"error link_down b mlx5_1", "DOWN (Polling)", "Check the cable",
       [](H& h) {
         h.write(H::port(1) / "state", "1: DOWN");
         h.write(H::port(1) / "phys_state", "2: Polling");
       }},
      {"error no_subnet_manager b mlx5_1", "INIT", "opensm",
       [](H& h) { make_infiniband(h), h.write(H::port(1) / "state", "2: INIT"); }},
      {"error bond_member_down b mlx5_1", "eth0", "ip link set eth0 up",
       [](H& h) { make_bond(h), h.eth(0).link.flags = IFF_UP; }},
      {"warning mtu_small b mlx5_1", "1500", "ip link set eth1 mtu 9000",
       [](H& h) { h.eth(1).link.mtu = 1500; }},
      {"warning mtu_small b mlx5_1", "1500", "ip link set bond0 mtu 9000",
       [](H& h) { make_bond(h), h.eth(0).link.mtu = h.eth(1).link.mtu = 1500; }},
      {"error gid_roce_v1 b mlx5_1", "GID 2", "set it to 3",
       [](H& h) { h.environment["NCCL_IB_GID_INDEX"] = "2"; }},
      {"error gid_roce_v1 b mlx5_1", "GID 2", "Unset NCCL_IB_ROCE_VERSION_NUM",
       [](H& h) { h.environment["NCCL_IB_ROCE_VERSION_NUM"] = "1"; }},
      {"error gid_missing b mlx5_1", "INDEX=4", "set it to 3",
       [](H& h) { h.environment["NCCL_IB_GID_INDEX"] = "4"; }},
      {"error gid_missing b mlx5_1", "RANGE=10.0.0.0/8", "unset NCCL_IB_ADDR_RANGE",
       [](H& h) { h.environment["NCCL_IB_ADDR_RANGE"] = "10.0.0.0/8"; }},
      {"warning gid_link_local b mlx5_1", "GID 1", "IP address",
       [](H& h) { h.write(H::port(1) / "gids/3", no_gid); }},
      {"error counter_rising b mlx5_1", "crc_errors rose by 4", "cable",
       [](H& h) { h.meanwhile = [&] { h.eth(1).statistics["rx_crc_errors_phy"] += 4; }; }},
      {"error counter_rising b mlx5_1", "sequence_naks rose by 3", "drop counters",
       [](H& h) {
         h.meanwhile = [&] { h.write(H::port(1) / "hw_counters/packet_seq_err", "20"); };
       }},
      {"warning counter_nonzero b mlx5_1", "link_downs is 40", "cable",
       [](H& h) { h.eth(1).statistics["link_down_events_phy"] = 40; }},
      {"warning counter_stuck b mlx5_1", "symbol_errors", "perfquery -R -C mlx5_1 -P 1",
       [](H& h) { make_infiniband(h), h.write(H::port(1) / "counters/symbol_error", "65535"); }},
  });
}

TEST(Doctor, FindsFaultsOfLosslessEthernet) {
  expect_each_alone({
      {"error priority_not_lossless b mlx5_1", "priority 0", "NCCL_IB_TC=106",
       [](H& h) { h.environment.clear(); }},
      {"error priority_not_lossless b mlx5_1", "26 is DSCP 6", "NCCL_IB_TC=106",
       [](H& h) { h.environment["NCCL_IB_TC"] = "26"; }},
      {"error priority_not_lossless b mlx5_1", "PFC is on 5", "NCCL_IB_TC=162",
       [](H& h) { h.eth(1).pfc.pfc_en = 1 << 5; }},
      {"error priority_not_lossless b mlx5_1", "priority 0", "NCCL_IB_SL=3", use_vlan_priority},
      {"error dscp_not_trusted b mlx5_1", "VLAN", "dcb app replace dev eth1 dscp-prio 26:3",
       [](H& h) { h.eth(1).priority_of_dscp.clear(); }},
      {"warning dscp_unmapped b mlx5_1", "DSCP 26", "dscp-prio 26:3",
       [](H& h) {
         h.eth(1).priority_of_dscp = {{48, 6}};
       }},
      {"warning traffic_class_overridden b mlx5_1", "forces DSCP 24", "mlx5_1/tc/1/traffic_class",
       [](H& h) { h.write("sys/class/infiniband/mlx5_1/tc/1/traffic_class", "Global tclass=96"); }},
      {"warning pfc_off b mlx5_1", "off", "dcb pfc set dev eth1 prio-pfc all:off 3:on",
       [](H& h) { h.eth(1).pfc.pfc_en = 0; }},
      {"warning pfc_several_priorities b mlx5_1", "3, 4", "all:off 3:on",
       [](H& h) { h.eth(1).pfc.pfc_en = 0x18; }},
      {"warning global_pause b mlx5_1", "global pause", "ethtool -A eth1 rx off tx off",
       [](H& h) { h.eth(1).global_pause = true; }},
      {"warning pfc_watchdog_off b mlx5_1", "watchdog", "eth1 pfc-prevention-tout",
       [](H& h) { h.eth(1).watchdog_ms = 0; }},
      {"error ecn_off b mlx5_1", "sends no CNPs", "eth1/ecn/roce_np/enable/3",
       [](H& h) { h.write("sys/class/net/eth1/ecn/roce_np/enable/3", "0"); }},
      {"error ecn_off b mlx5_1", "does not slow", "eth1/ecn/roce_rp/enable/3",
       [](H& h) { h.write("sys/class/net/eth1/ecn/roce_rp/enable/3", "0"); }},
      {"warning cnp_priority b mlx5_1", "priority 3", "cnp_dscp",
       [](H& h) { h.write("sys/class/net/eth1/ecn/roce_np/cnp_dscp", "26"); }},
      {"warning cnp_priority b mlx5_1", "priority 3", "mlx5/0000:23:00.0/cc_params/np_cnp_dscp",
       [](H& h) {
         h.remove("sys/class/net");
         h.write("sys/kernel/debug/mlx5/0000:23:00.0/cc_params/np_cnp_dscp", "24");
       }},
      {"warning dcbx_cee b mlx5_1", "CEE", "dcb dcbx set dev eth1 host ieee",
       [](H& h) { h.eth(1).dcbx = DCB_CAP_DCBX_LLD_MANAGED | DCB_CAP_DCBX_VER_CEE; }},
      {"warning dcbx_no_pfc b mlx5_1", "firmware", "advertise PFC",
       [](H& h) { h.eth(1).dcbx = DCB_CAP_DCBX_VER_IEEE, h.eth(1).pfc.pfc_en = 0; }},
      {"error ets_no_share b mlx5_1", "class 3", "dcb ets set dev eth1",
       [](H& h) { h.eth(1).ets.tc_tsa[3] = IEEE_8021QAZ_TSA_ETS; }},
      {"warning ets_rate_limit b mlx5_1", "100 Gbit/s", "tc-maxrate 3:0",
       [](H& h) { h.eth(1).max_rate.tc_maxrate[3] = 100'000'000; }},
      {"warning ets_shared_class b mlx5_1", "class 3", "priority 6",
       [](H& h) { h.eth(1).ets.prio_tc[6] = 3; }},
  });
}

TEST(Doctor, FindsFaultsOfTheHost) {
  const auto gpu_beside_idle_slot = [](H& h) {
    h.remove("sys/bus/pci/devices" / H::gpu(1).filename());
    h.link("sys/bus/pci/devices" / H::gpu(0).filename(), H::gpu(0));
  };
  expect_each_alone({
      {"error bad_setting b", "NCCL_IB_SL=high", "unset",
       [](H& h) { h.environment["NCCL_IB_SL"] = "high"; }},
      {"error bad_setting b", "NUM=3 is not a whole number from 1 to 2", "unset",
       [](H& h) { h.environment["NCCL_IB_ROCE_VERSION_NUM"] = "3"; }},
      {"error bad_setting b", "ipv6 is not AF_INET or AF_INET6", "unset",
       [](H& h) { h.environment["NCCL_IB_ADDR_FAMILY"] = "ipv6"; }},
      {"warning no_rdma b", "NCCL_NET=Socket", "Unset NCCL_NET",
       [](H& h) { h.environment["NCCL_NET"] = "Socket"; }},
      {"warning conf_misread b", "line 1 of /etc/nccl.conf starts with a byte order", "UTF-8",
       [](H& h) { h.write("etc/nccl.conf", "\xEF\xBB\xBFNCCL_DEBUG=WARN"); }},
      {"warning conf_misread b", "line 2 of /etc/nccl.conf has a space or a carriage", "Unix",
       [](H& h) { h.write("etc/nccl.conf", "NCCL_BUFFSIZE=65536\r\nNCCL_NET=IB\r"); }},
      {"warning conf_misread b", "space beside its name", "NAME=VALUE",
       [](H& h) { h.write("etc/nccl.conf", "NCCL_DEBUG = WARN"); }},
      {"warning conf_misread b", "UTF-16", "UTF-8",
       [](H& h) {
         h.write("etc/nccl.conf", std::string{"\xFF\xFEN\0C\0", 6});
       }},
      {"warning conf_misread b", "NCCL_CONF_FILE=/absent cannot be read", "Save",
       [](H& h) { h.environment["NCCL_CONF_FILE"] = "/absent"; }},
      {"error no_port_selected b", "NCCL_IB_HCA=mlx4", "mlx5_1:1",
       [](H& h) { h.environment["NCCL_IB_HCA"] = "mlx4"; }},
      {"warning no_rdma b", "TCP", "mlx5_ib", [](H& h) { h.remove("sys/class/infiniband"); }},
      {"error no_interface b", "IFNAME=ib", "ip -brief",
       [](H& h) {
         h.environment = {{"NCCL_IB_DISABLE", "1"}, {"NCCL_SOCKET_IFNAME", "ib"}};
       }},
      {"error memlock_limited b", "64 KiB", "memlock unlimited",
       [](H& h) { h.set_memlock("65536"); }},
      {"warning clock_unsynchronized b", "clock", "chronyd",
       [](H& h) { h.kernel.synchronized = false; }},
      {"error no_gpu_driver b", "not loaded", "modprobe nvidia",
       [](H& h) { h.remove("proc/driver"); }},
      {"warning no_gpudirect b", "open kernel module", "modprobe nvidia-peermem",
       [](H& h) { h.remove("sys/module/nvidia_peermem"); }},
      {"warning no_gpudirect b", "5.12", "modprobe nvidia-peermem",
       [](H& h) { use_open_driver(h), h.write("proc/sys/kernel/osrelease", "5.4.0-150"); }},
      {"warning gpudirect_disabled b", "LOC", "Unset NCCL_NET_GDR_LEVEL",
       [](H& h) { h.environment["NCCL_NET_GDR_LEVEL"] = "LOC"; }},
      {"error acs_redirects b bridge 0000:22:01.0", "0x001d", "setpci -s 0000:22:01.0",
       [](H& h) { h.set_acs(H::gpu(1).parent_path(), 0x1d); }},
      {"error pcie_degraded b mlx5_1", "0000:23:00.0 runs at x8", "Reseat",
       [](H& h) { h.write(H::nic(1) / "current_link_width", "8"); }},
      {"error pcie_degraded b mlx5_1", "x16 and 8 GT/s", "Reseat",
       [](H& h) { h.write(H::nic(1) / "current_link_speed", "8.0 GT/s PCIe"); }},
      {"error pcie_degraded b GPU 0000:24:00.0", "x4", "Reseat",
       [](H& h) { h.write(H::gpu(1) / "current_link_width", "4"); }},
      {"warning pcie_too_slow b mlx5_1", "252", "faster slot",  // 16 x 16 GT/s x 128/130
       [](H& h) {
         h.write(H::nic(1) / "current_link_speed", "16.0 GT/s PCIe");
         h.write(H::nic(1).parent_path() / "max_link_speed", "16.0 GT/s PCIe");
       }},
      {"warning gpu_far_from_nic b GPU 0000:14:00.0", "node 0", "NCCL_IB_HCA",
       gpu_beside_idle_slot},
      {"warning gpu_behind_cpu b GPU 0000:14:00.0", "switch", "NCCL_NET_GDR_LEVEL=PHB",
       [&](H& h) { gpu_beside_idle_slot(h), h.write(H::gpu(0) / "numa_node", "1"); }},
  });
}

TEST(Doctor, NamesTheOddHostOut) {
  const std::vector<Fault> faults{
      {"error mtu_differs b mlx5_1", "4200, but 9000 on a, c", "ip link set eth1 mtu",
       [](H& h) { h.eth(1).link.mtu = 4200; }},
      {"error speed_differs b mlx5_0", "200 Gbit/s, but 400 Gbit/s on a, c", "cable",
       [](H& h) { h.write(H::port(0) / "rate", "200 Gb/sec (4X HDR)"); }},
      {"warning firmware_differs b mlx5_1", "28.36.1010", "firmware",
       [](H& h) { h.write("sys/class/infiniband/mlx5_1/fw_ver", "28.36.1010"); }},
      {"error dscp_map_differs b mlx5_1", "0-7:0 8:2 9-15:1", "dcb app replace dev eth1",
       [](H& h) { h.eth(1).priority_of_dscp[8] = 2; }},
      {"error cnp_dscp_differs b mlx5_1", "56, but 48", "eth1/ecn",
       [](H& h) { h.write("sys/class/net/eth1/ecn/roce_np/cnp_dscp", "56"); }},
      {"error gid_differs b mlx5_1", "IPv6, but RoCE v2 over IPv4", "address",
       [](H& h) { h.write(H::port(1) / "gids/3", "2001:0db8:0000:0000:0000:0000:0000:0001"); }},
      {"warning dcbx_differs b mlx5_1", "run by the NIC", "dcb dcbx set dev eth1",
       [](H& h) { h.eth(1).dcbx = DCB_CAP_DCBX_VER_IEEE; }},
      {"warning ets_differs b mlx5_1", "willing", "dcb ets set dev eth1",
       [](H& h) { h.eth(1).ets.willing = 1; }},
      {"error gpus_differs b", "1, but 2", "lspci",
       [](H& h) { h.remove("sys/bus/pci/devices" / H::gpu(0).filename()); }},
      {"warning setting_differs b", "NCCL_IB_TIMEOUT is 14, but unset on a, c", "nccl.conf",
       [](H& h) { h.write("etc/nccl.conf", "NCCL_IB_TIMEOUT=14"); }},
  };
  for (const Fault& fault : faults) expect_only(doctor::diagnose(cluster(3, fault.plant)), fault);
}

TEST(Doctor, FindsAHostThatIsSoundButUnlikeTheRest) {
  const auto hosts = cluster(3, [](H& h) {
    h.environment["NCCL_IB_TC"] = "162";
    h.eth(0).pfc.pfc_en = h.eth(1).pfc.pfc_en = 1 << 5;
  });
  EXPECT_EQ(summary(doctor::diagnose({hosts[1]})), Lines{});
  EXPECT_EQ(summary(doctor::diagnose(hosts)),
            (Lines{"error dscp_differs b mlx5_0", "error pfc_differs b mlx5_0",
                   "error dscp_differs b mlx5_1", "error pfc_differs b mlx5_1",
                   "warning setting_differs b"}));
}

TEST(Doctor, BlamesNeitherOfTwoThatDiffer) {
  const auto hosts = cluster(2, [](H& h) { h.eth(1).link.mtu = 4200; });
  expect_only(doctor::diagnose(hosts), {"error mtu_differs mlx5_1", "4200 on b; 9000 on a", "mtu"});
  expect_only(doctor::diagnose({hosts[1]}),
              {"warning mtu_differs b", "4200 on mlx5_1:1; 9000 on mlx5_0:1", "NCCL_IB_HCA"});
}

TEST(Doctor, LeavesOutThePortsThatNcclIbHcaDoes) {
  const auto with_filter = [](const char* filter) {
    H host{"b"};
    host.remove("sys/bus/pci/devices" / H::gpu(0).filename());
    host.write(H::port(0) / "state", "1: DOWN");
    host.environment["NCCL_IB_HCA"] = filter;
    return summary(doctor::diagnose({host.gather()}));
  };
  EXPECT_EQ(with_filter(""), Lines{"error link_down b mlx5_0"});
  EXPECT_EQ(with_filter("mlx5"), Lines{"error link_down b mlx5_0"});
  EXPECT_EQ(with_filter("^mlx5_0"), Lines{});
  EXPECT_EQ(with_filter("=mlx5_1:1"), Lines{});
}

TEST(Doctor, JudgesClocksAgainstTheMedianAndWithinTheirError) {
  auto hosts = cluster(3, [](H&) {});
  const auto with_first_behind = [&](std::int64_t ns, std::int64_t error_ns) {
    hosts[0].clock = {true, 0, 0};
    hosts[1].clock = {true, ns, error_ns};
    hosts[2].clock = {true, ns + 1000, error_ns};
    return doctor::diagnose(hosts);
  };
  expect_only(with_first_behind(50'000'000, 20'000),
              {"warning clock_offset a", "50 ms behind that of b, give or take 20 us", "chronyc"});
  EXPECT_TRUE(with_first_behind(200'000, 20'000).passed.contains("clock"));
  const Diagnosis vague = with_first_behind(2'000'000, 5'000'000);
  EXPECT_EQ(summary(vague), Lines{});
  EXPECT_FALSE(vague.passed.contains("clock"));
}

TEST(Doctor, WhatCannotBeReadIsUncheckedAndNeverPassed) {
  struct Gap {
    Lines checks;
    std::string reason;
    std::function<void(H&)> make;
  };
  const std::vector<Gap> gaps{
      {{"acs"}, "root", [](H& h) { h.set_acs(H::nic(1).parent_path(), 0x1d, 64); }},
      {{"dscp", "pfc", "dcbx", "ets"},
       "not supported",
       [](H& h) { h.eth(1).dcb_error = EOPNOTSUPP; }},
      {{"ecn", "cnp"}, "vendor's tool", [](H& h) { h.remove("sys/class/net"); }},
      {{"pfc"}, "watchdog", [](H& h) { h.eth(1).watchdog_ms.reset(); }},
      {{"mtu", "pfc", "ecn"}, "namespace", [](H& h) { h.kernel.interfaces.clear(); }},
      {{"mtu"}, "ibv_devinfo", make_infiniband},
      {{"gid"}, "type", [](H& h) { h.remove(H::port(1) / "gid_attrs/types"); }},
      {{"counters"}, "twice", [](H& h) { h.meanwhile = [&] { h.eth(1).statistics.clear(); }; }},
      {{"pcie"}, "hidden", [](H& h) { h.write(H::nic(1) / "current_link_speed", "Unknown"); }},
      {{"pcie"},
       "upper end",
       [](H& h) {
         h.write(H::nic(1) / "current_link_width", "8");
         h.remove(H::nic(1).parent_path() / "max_link_width");
       }},
      {{"ets"}, "CNPs' class", [](H& h) { h.remove("sys/class/net"); }},
      {{"dscp"},
       "on a VLAN",
       [](H& h) {
         use_vlan_priority(h), h.environment["NCCL_IB_SL"] = "3";
         h.remove(H::port(1) / "gid_attrs/types");
       }},
      {{"gpudirect", "acs", "distance"},
       "no NVIDIA GPU",
       [](H& h) { h.remove("sys/bus/pci/devices"); }},
      {{"memlock"}, "limits", [](H& h) { h.remove("proc/self"); }},
      {{"clock"}, "adjtimex", [](H& h) { h.kernel.synchronized.reset(); }},
      {{"differences"}, "--hostfile", [](H&) {}}};
  for (const Gap& gap : gaps) {
    const Diagnosis diagnosis = diagnose_alone(gap.make);
    EXPECT_EQ(summary(diagnosis), Lines{}) << gap.reason;
    for (const std::string& check : gap.checks) {
      const auto explains = [&](const doctor::Unchecked& each) {
        return each.check == check && holds(each.reason, gap.reason);
      };
      EXPECT_TRUE(std::ranges::any_of(diagnosis.unchecked, explains))
          << check << ": " << gap.reason;
      EXPECT_FALSE(diagnosis.passed.contains(check)) << check;
    }
  }
}

TEST(Doctor, DoesNotPassHostsAsAlikeInWhatOneOfThemHides) {
  const Diagnosis diagnosis =
      doctor::diagnose(cluster(3, [](H& h) { h.remove("sys/class/infiniband/mlx5_1/fw_ver"); }));
  EXPECT_EQ(summary(diagnosis), Lines{});
  EXPECT_FALSE(diagnosis.passed.contains("differences"));
}

TEST(Doctor, ACircularListOfPciCapabilitiesEnds) {
  const H host{"b"};
  std::string space(4096, '\0');
  space.replace(0x100, 4, "\x01\x00\x01\x10", 4);
  host.write(H::nic(1).parent_path() / "config", space);
  EXPECT_EQ(doctor::gather_pci_path(host.root() / H::nic(1)).devices.at(2).acs_control, 0);
}

TEST(Doctor, TextGivesLikeHostsOneEntryAndKeepsCommandsWhole) {
  std::vector<doctor::Host> hosts = cluster(2, [](H& h) { h.eth(1).pfc.pfc_en = 0; });
  hosts.assign(6, doctor::Host{hosts[1]});
  for (std::size_t i = 0; i < hosts.size(); ++i) hosts[i].name = fmt::format("n{}", i);
  hosts[0].name = "n\x1b[2J";
  const std::string text = text_report(hosts, doctor::diagnose(hosts));
  EXPECT_PRED2(holds, text,
               "n?[2J, n1, n2, n3 and 2 more  mlx5_1:1 (eth1)  RoCE  ACTIVE  400 Gbit/s");
  EXPECT_PRED2(holds, text, "warning: n?[2J, n1, n2, n3, n4, n5 mlx5_1:1 (eth1): PFC is off");
  EXPECT_PRED2(holds, text, "`dcb pfc set dev eth1 prio-pfc all:off 3:on`");
  EXPECT_PRED2(holds, text, "on 6 hosts.\n");
}

}  // namespace
}  // namespace fabscope::testing
