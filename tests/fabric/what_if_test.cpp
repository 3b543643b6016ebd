#include "analysis/what_if/link_loads.h"
#include "tests/fabric/bier_network.h"
#include "tests/system/fixture.h"
#include "workloads/moe/routing.h"

namespace fabscope::testing {
namespace {

constexpr double mib = 1 << 20;

class WhatIf : public Programs {
 protected:
  Finished plan(const std::string& job, const std::string& topology,
                const Command& more = {"--json"}) {
    return fabscope(join(
        {words("plan " + job), {"--topology", write_file(scratch, "t.toml", topology)}, more}));
  }

  Json model(const std::string& job, const std::string& topology) {
    const Finished done = plan(job, topology);
    if (done.status != 0) throw std::runtime_error{done.err};
    return Json::parse(done.out)["what_if"];
  }

  static Json row(const Json& model, const std::string& balancing,
                  const Json& queue_pairs = nullptr) {
    for (const Json& each : model["phases"][0]["balancings"]) {
      if (each["balancing"] == balancing && each["queue_pairs"] == queue_pairs) return each;
    }
    throw std::runtime_error{"no row for " + balancing};
  }
};

TEST_F(WhatIf, SpraysAnAllToAllOverAnOversubscribedClos) {
  // Each of a leaf's 4 ranks sends 1 MiB to 12 others: 48 MiB over 2 uplinks of 100G, twice.
  const Json result =
      model("alltoall --np 16 --size 16M -n 2 --compute 1ms",
            "line-rate = '100G'\nranks-per-leaf = 4\nspines = 2\noversubscription = 2");
  const double link_s = 2 * 24 * mib * 8 / 100e9;
  const Json spray = row(result, "spray");
  EXPECT_EQ(result["basis"], "modelled");
  EXPECT_EQ(spray["tiers"][0]["max_bytes"], 2 * 15 * mib);
  EXPECT_EQ(spray["tiers"][1]["max_bytes"], 2 * 24 * mib);
  EXPECT_NEAR(spray["tiers"][1]["mmr"], 1, 1e-9);
  EXPECT_NEAR(spray["jct_bound_s"], 0.002 + link_s, 1e-9);
  EXPECT_EQ(result["job"].back()["jct_bound_s"], spray["jct_bound_s"]);
  // 8 x 8 pairs cross the middle, which has 4 links.
  EXPECT_EQ(result["phases"][0]["bisection_bytes"], 2 * 64 * mib);
  EXPECT_NEAR(spray["bisection_use"], 2 * 16 * mib * 8 / 100e9 / (0.002 + link_s), 1e-9);
  EXPECT_GT(row(result, "ecmp", 1)["jct_bound_s"], row(result, "ecmp", 16)["jct_bound_s"]);
  EXPECT_GT(row(result, "ecmp", 16)["jct_bound_s"], spray["jct_bound_s"]);
}

TEST_F(WhatIf, HashesAsOftenOntoOneLinkAsChanceHasIt) {
  // Each of two leaves sends 2 flows over 2 spines. They collide on at least one leaf 3 times in
  // 4, so the mean MMR is 1.75. With 4 flows, both leaves' busier link has 2 with chance
  // (6/16)², and at most 3 with (14/16)².
  const Json result = model("sendrecv --np 4 --size 1M -n 50",
                            "leaves = 2\nspines = 2\nplacement = 'spread'\nflowlet = '512K'");
  const double of_four = (4 - 14.0 * 14 / 256 - 6.0 * 6 / 256) / 2;
  EXPECT_NEAR(row(result, "ecmp", 1)["tiers"][1]["mmr"], 1.75, 0.1);
  EXPECT_NEAR(row(result, "ecmp", 2)["tiers"][1]["mmr"], of_four, 0.07);
  EXPECT_NEAR(row(result, "flowlet")["tiers"][1]["mmr"], of_four, 0.07);
  EXPECT_TRUE(row(result, "spray")["jct_bound_s"].is_null());
  EXPECT_THAT(result["notes"].dump(), HasSubstr("line-rate"));
}

TEST_F(WhatIf, LoadsTheCoresOnlyBetweenPods) {
  // A pod's 8 ranks send 1 MiB to 8 others over 2 x 2 links, each at 4 x 100G / 2 / 4.
  const Json spray = row(model("alltoall --np 16 --size 16M -n 1 --line-rate 100G",
                               "ranks-per-leaf = 4\nspines = 2\nleaves-per-pod = 2\n"
                               "cores-per-spine = 2\ncore-oversubscription = 4"),
                         "spray");
  EXPECT_EQ(spray["tiers"][2]["max_bytes"], 16 * mib);
  EXPECT_NEAR(spray["jct_bound_s"], 16 * mib * 8 / 50e9, 1e-9);
  EXPECT_EQ(spray["busiest_link"], (Json{{"from", "spine0"}, {"to", "core0"}}));
  EXPECT_NEAR(spray["bisection_use"], 1, 1e-9);
}

TEST_F(WhatIf, KeepsARailOffTheSpinesWithPxn) {
  const std::string job = "alltoall --np 8 --size 8M -n 1 --ranks-per-host 2";
  const std::string rails = "kind = 'rail'\nranks-per-leaf = 4\nspines = 1\n";
  const Json with = row(model(job, rails), "spray");
  EXPECT_EQ(with["tiers"][0]["max_bytes"], 6 * mib);
  EXPECT_EQ(with["tiers"][1]["max_bytes"], 0);
  // Each of a rail's 4 ranks sends to 3 other hosts' ranks on the other rail.
  EXPECT_EQ(row(model(job, rails + "pxn = false"), "spray")["tiers"][1]["max_bytes"], 12 * mib);
}

TEST_F(WhatIf, TakesSixteenThousandRanks) {
  const Json result =
      model("alltoall --np 16384 --size 16G -n 1 --ranks-per-host 8",
            read_file(FABSCOPE_SOURCE_DIR "/launch/examples/rail.toml") + "queue-pairs = [1]");
  // A pod's 1,024 NICs send 1 MiB to 15,360 others over 32 x 16 links.
  EXPECT_NEAR(row(result, "spray")["tiers"][2]["max_bytes"], 1024 * 15360 * mib / 512, 1e3);
  EXPECT_NEAR(row(result, "spray")["tiers"][0]["max_bytes"], (16384 - 8) * mib, 1e3);
  EXPECT_THAT(result["notes"].dump(), HasSubstr("too many flows"));
}

TEST_F(WhatIf, SaysInTheTextThatItIsAModel) {
  const Finished done = plan("allgather --np 64 --size 64M",
                             read_file(FABSCOPE_SOURCE_DIR "/launch/examples/clos.toml"), {});
  EXPECT_THAT(done.out, AllOf(HasSubstr("modelled, not measured"), HasSubstr("ECMP, 16 QPs"),
                              HasSubstr("64-bit string")));
}

TEST_F(WhatIf, RefusesABadFileWithItsCause) {
  write_file(scratch, "paths.csv", "source,destination,spine\n1,2,0\n");
  for (const auto& [topology, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {"spines = 2", "lacks ranks-per-leaf"},
           {"leaves = 2\nspine = 2", "line 2: spine: unknown key"},
           {"leaves = 2\nspines = 0", "line 2: spines"},
           {"leaves = 2\nspines = 2\nline-rate = 400G", "need quotes"},
           {"leaves = 1\nranks-per-leaf = 2\nspines = 2", "4 ranks need 2"},
           {"leaves = 2\nspines = 2\ntiers = 3", "lacks leaves-per-pod"},
           {"leaves = 2\nspines = 2\npxn = true", "does not apply to a Clos"},
           {"leaves = 2\nspines = 2\nuplink-rate = '1G'", "Add line-rate"},
           {"leaves = 2\nspines = 2\nbitstring-lengths = [100]", "no length 100"},
           {"leaves = 100000\nspines = 100000", "Check its counts"},
           {"leaves = 2\nspines = 2\npaths = 'paths.csv'", "no path from rank 3 to rank 0"}}) {
    const Finished done = plan("allreduce --np 4", topology);
    EXPECT_EQ(done.status, 2) << topology;
    EXPECT_THAT(done.err, HasSubstr(cause));
  }
}

TEST(Demand, WithoutItsFlowsIsTheSameForAnEvenAllToAll) {
  for (const int rails : {1, 2}) {
    for (const bool pxn : {false, true}) {
      const Topology topology{.ranks = 24,
                              .ranks_per_host = 2,
                              .ranks_per_leaf = 3,
                              .leaves = 8,
                              .leaves_per_pod = 4,
                              .spines = 2,
                              .cores_per_spine = 2,
                              .is_rail = true,
                              .has_pxn = pxn};
      const std::vector<std::uint64_t> each(24, 1000 * 22 / rails);
      TrafficMatrix matrix{"", "alltoall", "", each, each};
      for (int pair = 0; pair < 24 * 24; ++pair) {
        const Flow flow{pair / 24, pair % 24, 1000};
        if (flow.from / 2 != flow.to / 2 && flow.from % rails == flow.to % rails)
          matrix.flows.push_back(flow);
      }
      const auto exact =
          hashed_loads(topology, demand_of(topology, matrix, what_if::Groups{24, rails}), {}, 0);
      matrix.flows.clear();
      matrix.has_flows = false;
      EXPECT_THAT(
          hashed_loads(topology, demand_of(topology, matrix, what_if::Groups{24, rails}), {}, 0),
          ::testing::Pointwise(::testing::DoubleNear(1e-6), exact));
    }
  }
}

TEST(Hashing, TooManyPiecesToDrawKeepTheirVariance) {
  // A million pieces of one byte over 4 spines: binomial, with variance n p (1 - p).
  const Topology topology{.ranks = 2, .leaves = 2, .leaves_per_pod = 2, .spines = 4};
  const what_if::Demand demand{{0, 0, 0, 0}, {{0, 1, 1e6, 1, 0}}};
  double squares = 0;
  for (int draw = 0; draw < 1000; ++draw) {
    const auto loads = hashed_loads(topology, demand, {.flowlet_bytes = 1}, draw);
    squares += std::pow(loads[topology.leaf_link(0, 0)] - 250'000, 2) / 1000;
  }
  EXPECT_NEAR(squares / (1e6 * 3 / 16), 1, 0.15);
}

/// A fabric, as the file and as the packet-by-packet count have it.
struct Tree {
  std::string file;
  int ranks, per_host, per_leaf, per_pod, cores;
  bool is_rail = false, has_pxn = false;

  [[nodiscard]] int nic_of(int rank) const {
    if (!is_rail) return rank;
    const int block = per_host * per_leaf;
    return rank / block * block + rank % per_host * per_leaf + rank % block / per_host;
  }
};

class Bier : public WhatIf, public ::testing::WithParamInterface<Tree> {
 protected:
  struct Message {
    int source;
    std::vector<int> receivers;
    std::int64_t bytes;
  };

  void expect_counts(const std::string& job, const std::vector<Message>& messages) {
    const Tree& tree = GetParam();
    const Json encodings = model(
        job + " --np " + std::to_string(tree.ranks) + " --ranks-per-host " +
            std::to_string(tree.per_host),
        tree.file + "\nspines = 2\nmtu = 1000\nlist-length = 5\nqueue-pairs = []")["multicast"][0]
                                                                                  ["encodings"];
    ASSERT_EQ(encodings.size(), tree.ranks > 64 ? 3 : 2);
    BierNetwork network{tree.ranks, tree.per_leaf, tree.per_pod, 2, tree.cores};
    for (const Json& encoding : encodings) {
      network.carried.clear();
      const int length =
          encoding["encoding"] == "list" ? 0 : encoding["bitstring_length"].get<int>();
      for (const Message& message : messages) send(network, message, length);
      for (int tier = 0; tier < std::ssize(encoding["tiers"]); ++tier) {
        const Json& modelled = encoding["tiers"][tier];
        std::int64_t wire = 0;
        for (const bool down : {false, true}) {
          const Json& way = modelled[down ? "down" : "up"];
          const BierNetwork::Counts counts = network.carried[{tier, down}];
          EXPECT_THAT(counts, ElementsAre(way["packets"].get<std::int64_t>(),
                                          way["payload_bytes"].get<std::int64_t>(),
                                          way["bier_header_bytes"].get<std::int64_t>()))
              << "length " << length << ", tier " << tier << ", down " << down;
          wire += 82 * counts[0] + counts[1] + counts[2];
        }
        EXPECT_EQ(modelled["wire_bytes"], wire);
      }
    }
  }

  static void send(BierNetwork& network, const Message& message, int length) {
    const Tree& tree = GetParam();
    const int first = message.source - message.source % tree.per_host;
    std::map<int, std::set<int>> by_sender;
    for (const int rank : message.receivers) {
      if (rank >= first && rank < first + tree.per_host) continue;
      by_sender[tree.has_pxn ? first + rank % tree.per_host : message.source].insert(
          tree.nic_of(rank));
    }
    for (const auto& [sender, nics] : by_sender)
      network.send(tree.nic_of(sender), nics, message.bytes, 1000, length, 5);
  }

  static std::vector<int> every(int step, int first = 0) {
    std::vector<int> ranks;
    for (int rank = first; rank < GetParam().ranks; rank += step) ranks.push_back(rank);
    return ranks;
  }
};

TEST_P(Bier, CountsABroadcastPacketByPacket) {
  expect_counts("broadcast --size 2500 -d int8 -r 5 -n 2",
                {{5, every(1), 2500}, {5, every(1), 2500}});
}

TEST_P(Bier, CountsAnAllGatherOnEachRailPacketByPacket) {
  const Tree& tree = GetParam();
  std::vector<Message> messages;
  for (const int rank : every(1))
    messages.push_back({rank, every(tree.per_host, rank % tree.per_host), 1024});
  expect_counts(
      "allgather --split rail -n 1 --size " + std::to_string(1024 * tree.ranks / tree.per_host),
      messages);
}

TEST_P(Bier, CountsMoeDispatchPacketByPacket) {
  const int ranks = GetParam().ranks;
  const int group = ranks % 2 == 0 ? ranks / 2 : ranks;
  const int layers = ranks < 20 ? 18 : 1;  // Past 16, routings are used again.
  const std::string job = "moe --tokens 3 --hidden 768 --top-k 6 -n " + std::to_string(layers) +
                          " --ep " + std::to_string(group) + " --experts " +
                          std::to_string(2 * group);
  const Json workload = Json::parse(
      fabscope(words("plan --json --np " + std::to_string(ranks) + " " + job)).out)["workloads"][0];
  const moe::Routing routing{moe::RoutingSettings::from_json(workload["routing"])};
  std::vector<Message> messages;
  for (int layer = 0; layer < layers; ++layer) {
    for (const int source : every(1)) {
      const moe::Choices choices =
          routing.choices(layer % routing.settings().routings, source % group);
      for (std::size_t place = 0; place < choices.ranks.size(); ++place) {
        if (place % choices.width == 0) messages.push_back({source, {}, workload["token_bytes"]});
        messages.back().receivers.push_back(source / group * group + choices.ranks[place]);
      }
    }
  }
  expect_counts(job, messages);
}

INSTANTIATE_TEST_SUITE_P(
    Trees, Bier,
    ::testing::Values(Tree{"ranks-per-leaf = 3", 11, 1, 3, 99, 0},
                      Tree{"ranks-per-leaf = 6\nleaves-per-pod = 5\ncores-per-spine = 2", 76, 4, 6,
                           5, 2},
                      Tree{"kind = 'rail'\npxn = false\nranks-per-leaf = 6\nleaves-per-pod = "
                           "4\ncores-per-spine = 1",
                           72, 4, 6, 4, 1, true},
                      Tree{"kind = 'rail'\nranks-per-leaf = 12", 72, 2, 12, 99, 0, true, true}));

TEST_F(WhatIf, SetsMulticastAgainstTheRingThatTheJobSends) {
  // 4 ranks on 2 leaves, with blocks of one full packet. The ring sends 3 blocks up and down each
  // NIC's link; multicast sends 1 up and 3 down, with 12 + 8 more bytes of header.
  const Json nics = model("allgather --np 4 --size 16K -n 1",
                          "leaves = 2\nspines = 1")["multicast"][0]["encodings"][0]["tiers"][0];
  EXPECT_EQ(nics["saved_bytes"], 4 * 6 * (4096 + 82) - 4 * 4 * (4096 + 82 + 20));
}

}  // namespace
}  // namespace fabscope::testing
