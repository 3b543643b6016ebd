// Whole jobs on Soft-RoCE. tests/in-guest runs these; CTest leaves them out otherwise.
#include <arpa/inet.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <net/if.h>

#include <set>
#include <thread>

#include "plugin/os/descriptor.h"
#include "tests/support/fabric_job.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

using namespace std::chrono_literals;

/// The RoCEv2 packets on the veth pair, in both directions.
class Capture {
 public:
  struct Packet {
    int sender;  ///< 0 for rxe0, 1 for rxe1.
    int dscp, source_port, opcode, queue_pair;
    int write_bytes;  ///< Of a write that is one packet.
  };

  Capture() : socket_{::socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)} {
    const int room = 256 << 20;
    const sockaddr_ll link{AF_PACKET, htons(ETH_P_ALL),
                           static_cast<int>(::if_nametoindex("veth0"))};
    EXPECT_EQ(::setsockopt(socket_.get(), SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room), 0);
    EXPECT_EQ(::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&link), sizeof link), 0);
  }

  [[nodiscard]] std::vector<Packet> packets() const {
    std::vector<Packet> found;
    // IPv4, UDP, the base transport header and a write's.
    for (std::array<std::uint8_t, 56> b{}; ::read(socket_.get(), b.data(), b.size()) > 0;) {
      if (b[0] != 0x45 || b[9] != IPPROTO_UDP || (b[22] << 8 | b[23]) != 4791) continue;
      found.push_back({b[15] - 1, b[1] >> 2, b[20] << 8 | b[21], b[28],
                       b[33] << 16 | b[34] << 8 | b[35], b[54] << 8 | b[55]});
    }
    return found;
  }

 private:
  Descriptor socket_;
};

std::int64_t statistic(int veth, const std::string& name) {
  return std::stoll(
      read_file("/sys/class/net/veth" + std::to_string(veth) + "/statistics/" + name));
}

class Verbs : public Programs {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists("/sys/class/infiniband/rxe1")) {
      GTEST_SKIP() << "this needs the Soft-RoCE guest: ctest -R softroce";
    }
  }

  /// Rank 0 is on rxe0, and rank 1 on rxe1.
  void expect_the_wire_to_match(int queue_pairs, bool split) {
    const Command job = words("allreduce --np 2 --size 3000004 -n 2");
    const Capture capture;
    const std::array before{statistic(0, "tx_bytes"), statistic(1, "tx_bytes")};
    const Json report = run_job(
        join({job, words("--transport verbs --require verbs")}),
        words("-x NCCL_IB_TC=106 -x NCCL_IB_QPS_PER_CONNECTION=" + std::to_string(queue_pairs) +
              " -x NCCL_IB_SPLIT_DATA_ON_QPS=" + std::to_string(split)));
    expect_to_follow_plan(report, job);
    expect_traces_to_balance(2);
    EXPECT_EQ(report["setup"]["queue_pairs_per_connection"], queue_pairs);
    EXPECT_EQ(report["setup"]["timestamp_source"], "software");
    EXPECT_THAT(report["notes"].dump(), HasSubstr("has no completion timestamps"));
    const auto packets = capture.packets();
    for (const int rank : {0, 1}) {
      expect_the_paths_of(rank, packets, queue_pairs);
      expect_the_bytes_of(rank, packets, statistic(rank, "tx_bytes") - before[rank], report);
    }
  }

  void expect_the_paths_of(int rank, const std::vector<Capture::Packet>& packets, int queue_pairs) {
    std::set<std::pair<int, int>> seen, traced;
    for (const Capture::Packet& packet : packets) {
      ASSERT_EQ(packet.dscp, 26);
      if (packet.sender == rank) seen.emplace(packet.queue_pair, packet.source_port);
    }
    const RawTrace trace{out, rank};
    const auto peers = trace.numbers("queue_pairs/peer_number");
    const auto ports = trace.numbers("queue_pairs/udp_source_port");
    for (std::size_t i = 0; i < peers.size(); ++i) traced.emplace(peers[i], ports[i]);
    EXPECT_EQ(traced.size(), 2 * queue_pairs);
    EXPECT_EQ(seen, traced);
    EXPECT_THAT(trace.numbers("queue_pairs/bytes"), Each(::testing::Gt(0)));
  }

  void expect_the_bytes_of(int rank, const std::vector<Capture::Packet>& packets,
                           std::int64_t counted, const Json& report) {
    // Ethernet, IPv4, UDP, the base header and the CRC make 58 bytes. By opcode there follow a
    // write's address, its immediate, both, or an acknowledgement's own header.
    const std::map<int, int> more{{6, 16}, {7, 0}, {9, 4}, {10, 16}, {11, 20}, {17, 4}};
    constexpr int clear_to_send = 10;
    std::int64_t expected = 0;
    for (const Capture::Packet& packet : packets) {
      if (packet.sender != rank) continue;
      expected +=
          58 + more.at(packet.opcode) + (packet.opcode == clear_to_send ? packet.write_bytes : 0);
    }
    for (const RawTrace::Transfer& transfer : RawTrace{out, rank}.transfers()) {
      if (transfer.direction == 0) expected += (transfer.bytes + 3) / 4 * 4;
    }
    constexpr std::int64_t neighbour_discovery = 1000;
    EXPECT_NEAR(counted, expected, neighbour_discovery);
    const auto is_ours = [&](const Json& port) {
      return port["phase"].is_null() && port["rank"] == rank;
    };
    const auto port = std::ranges::find_if(report["fabric_health"], is_ours);
    ASSERT_NE(port, report["fabric_health"].end());
    EXPECT_NEAR((*port)["counters"]["tx_bytes"], counted, neighbour_discovery);
    EXPECT_FALSE((*port)["counters"].contains("ecn_marked_packets"));
    std::printf("rxe%d: the interface counted %ld bytes; trace and headers make %ld\n", rank,
                counted, expected);
  }

  /// Breaks the fabric under a job, and returns what that says.
  std::string failure_after(const std::string& fault, const std::string& repair,
                            const Command& more = {}) {
    Process job{
        run_command(words("allreduce --np 2 --size 256K -n 100000000 --transport verbs"), more)};
    eventually([&] {
      std::this_thread::sleep_for(100ms);
      return job.err_so_far().find("of 100000000 iterations") != std::string::npos;
    });
    EXPECT_EQ(run(words(fault)).status, 0);
    const auto start = std::chrono::steady_clock::now();
    eventually([&] {
      std::this_thread::sleep_for(100ms);
      return job.err_so_far().find("failed: ") != std::string::npos;
    });
    std::printf("the error came after %.1f s\n",
                std::chrono::duration<double>{std::chrono::steady_clock::now() - start}.count());
    const Finished done = job.wait();
    EXPECT_EQ(run(words(repair)).status, 0);
    EXPECT_EQ(done.status, 1);
    EXPECT_EQ(Json::parse(done.out)["complete"], false);
    EXPECT_THAT(done.err, ::testing::ContainsRegex("rxe[01]:1: the connection with rank [01]"));
    return done.err;
  }
};

TEST_F(Verbs, CarriesTheDemosThreeWorkloads) {
  const Command job =
      join({{demo_job}, words("--np 4 --size 3000004 --context 9 -n 2 --compute 1ms")});
  const Json report = run_job(join({job, {"--transport", "auto"}}));
  EXPECT_EQ(report["setup"]["transport"], "verbs");
  EXPECT_EQ(report["setup"]["line_rate_bits_per_s"], nullptr);  // Soft-RoCE's 10 Gb/s is made up.
  EXPECT_EQ(report["setup"]["nics"].size(), 2);
  EXPECT_EQ(report["collectives"].size(), 3);
  expect_to_follow_plan(report, job);
  expect_traces_to_balance(4);
}

TEST_F(Verbs, CarriesTheDemosThreeWorkloadsForRealNccl) {
  if (const auto why = without_nccl()) GTEST_SKIP() << *why;
  const Command job = join({{demo_job}, words("--np 2 --size 1M --context 4 -n 2 --compute 1ms")});
  Command settings = on_cuda_double();
  std::ranges::replace(settings, std::string{"NCCL_IB_DISABLE=1"},
                       std::string{"NCCL_IB_DISABLE=0"});
  const std::int64_t before = statistic(0, "tx_bytes") + statistic(1, "tx_bytes");
  const Json report = run_job(join({job, words("--backend nccl --transport verbs")}), settings);
  // An iteration has 2 MiB of gradients, 1 MiB of tokens, and 4 tokens' cache of 128 KiB each.
  EXPECT_GT(statistic(0, "tx_bytes") + statistic(1, "tx_bytes") - before, 2 * (7 << 19));
  EXPECT_EQ(report["setup"]["backend"], "nccl");
  EXPECT_EQ(report["setup"]["transport"], "verbs");
  EXPECT_EQ(report["collectives"].size(), 3);
  expect_to_follow_plan(report, job);
  expect_traces_to_balance(2);
}

TEST_F(Verbs, CarriesEveryWorkloadWithAFlushAfterEachReceive) {
  const Command job{every_workload(scratch, "1M"), "--np", "3"};
  expect_to_follow_plan(run_job(join({job, {"--transport", "verbs"}}),
                                words("-x FABSCOPE_FORCE_FLUSH=1 -x NCCL_IB_ADAPTIVE_ROUTING=1")),
                        job);
  expect_traces_to_balance(3);
}

TEST_F(Verbs, CarriesTheFabricTests) {
  const Json report = run_job({write_file(scratch, "job.toml", every_fabric_workload(2)), "--np",
                               "2", "--transport", "verbs", "--queue-pairs", "3"});
  EXPECT_EQ(report["setup"]["queue_pairs_per_connection"], 3);
  for (const Json& row : report["collectives"]) EXPECT_EQ(row["wrong"], 0) << row["phase"];
  EXPECT_TRUE(report["fabric"][0]["losses"].is_number()) << "the port counts retransmissions";
  EXPECT_EQ(report["fabric"].back()["workload"], "soak");
  expect_traces_to_balance(2);
}

TEST_F(Verbs, OneQueuePairIsOnTheWireAsTraced) { expect_the_wire_to_match(1, false); }
TEST_F(Verbs, FourQueuePairsInTurnAreOnTheWireAsTraced) { expect_the_wire_to_match(4, false); }
TEST_F(Verbs, SixteenSharingEachTransferAreOnTheWireAsTraced) {
  expect_the_wire_to_match(16, true);
}

TEST_F(Verbs, CarriesTheTestOfEveryLink) {
  Json request =
      Json::parse(R"({"transport": "verbs", "line_rate": 1e9, "duration_s": 1, "settings":
      {"marks": {"link_of_predicted": 0, "link_of_peers": 0, "link_loss": 1}, "cabling": [], "max_flows": 1}})");
  request["out"] = scratch.path() / "links.json";
  for (const int host : {0, 1}) {
    request["hosts"].push_back({{"name", "n" + std::to_string(host)},
                                {"own_name", ""},
                                {"first_rank", host},
                                {"lab_namespace", ""},
                                {"lldp_socket", ""}});
  }
  const std::int64_t before = statistic(0, "tx_bytes");
  const Finished done =
      run(join({mpirun(2),
                {"sh", "-c", R"(NCCL_IB_HCA=rxe$OMPI_COMM_WORLD_RANK exec "$0" "$1")",
                 program("fabscope-links"), write_file(scratch, "request", request.dump())}}));
  ASSERT_EQ(done.status, 0) << done.err;
  const Json report = Json::parse(read_file(request["out"].get<std::string>()));
  EXPECT_EQ(report["covered"], 4);
  EXPECT_EQ(report["findings"], Json::array());
  EXPECT_EQ(report["cables"][1]["ends"][0]["address"], "192.0.2.2");
  EXPECT_GT(statistic(0, "tx_bytes") - before,
            report["cables"][0]["tx"]["bits_per_s"].get<double>() / 8 / 2);
}

TEST_F(Verbs, RefusesToStartWithoutWhatIsRequired) {
  const Finished done =
      run(run_command(words("allreduce --np 2 --transport auto --require hardware-timestamps")));
  EXPECT_EQ(done.status, 2);
  EXPECT_THAT(done.err, HasSubstr("hardware-timestamps is required, but rxe0:1 has no"));
  EXPECT_FALSE(std::filesystem::exists(out));
}

TEST_F(Verbs, CountsTheRetransmissionsOfALossyLink) {
  ASSERT_EQ(run(words("tc qdisc add dev veth0 root netem loss 2%")).status, 0);
  const Json report = run_job(words("allreduce --np 2 --size 2M -n 2 --transport verbs"),
                              words("-x NCCL_IB_TIMEOUT=14"));
  run(words("tc qdisc del dev veth0 root"));
  for (const Json& port : report["fabric_health"]) {
    if (port["phase"] != "allreduce") continue;
    EXPECT_GT(port["counters"][port["device"] == "rxe0" ? "sequence_naks" : "out_of_sequence"], 0)
        << port;
  }
  EXPECT_EQ(report["fabric_health"].size(), 4);
}

// Soft-RoCE takes the default retry count for "for ever".
TEST_F(Verbs, NamesAPathThatDropsEverything) {
  EXPECT_THAT(failure_after("tc qdisc add dev veth0 root netem loss 100%",
                            "tc qdisc del dev veth0 root", words("-x NCCL_IB_TIMEOUT=14")),
              HasSubstr("no acknowledgement for"));
}

TEST_F(Verbs, NamesALinkThatGoesDown) {
  EXPECT_THAT(failure_after("ip link set veth1 down", "ip link set veth1 up",
                            words("-x NCCL_IB_TIMEOUT=14")),
              HasSubstr("The port is down"));
}

}  // namespace
}  // namespace fabscope::testing
