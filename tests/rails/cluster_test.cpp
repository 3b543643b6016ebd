#include "workloads/core/cluster.h"

#include <set>

#include "tests/support/expect.h"
#include "workloads/fabric/pairs.h"
#include "workloads/job/job.h"

namespace fabscope::testing {
namespace {

using fabric::Pairs;

Options options_of(const std::map<std::string, std::string>& flags) {
  Options options;
  for (const auto& [key, value] : flags) options.set(key, value, "--" + key);
  return options;
}

TEST(Cluster, GivesEachRailOneRingOutOfEachHost) {
  for (int hosts = 2; hosts <= 9; ++hosts) {
    for (const int rails : {1, 2, 3, 4, 8}) {
      const Cluster cluster{hosts * rails, rails};
      const std::vector<int> members = fabric::first_ranks(cluster.ranks());
      std::multiset<std::pair<int, int>> exits;
      for (const std::vector<int>& ring : cluster.rings(members)) {
        ASSERT_TRUE(std::ranges::is_permutation(ring, members));
        for (std::size_t i = 0; i < ring.size(); ++i) {
          const int from = ring[i], to = ring[(i + 1) % ring.size()];
          if (from / rails == to / rails) continue;
          const auto [rank, rail] = cluster.egress(from, to);
          EXPECT_EQ(rail, to % rails);
          EXPECT_EQ(rank, from / rails * rails + rail);
          exits.emplace(from / rails, rail);
        }
      }
      EXPECT_EQ(exits.size(), hosts * rails);
      EXPECT_EQ(std::set(exits.begin(), exits.end()).size(), exits.size());
    }
  }
}

TEST(Cluster, RelaysOnlyWhereItMust) {
  const auto egress = [](const Cluster& cluster, int from, int to) {
    return std::pair{cluster.egress(from, to).rank, cluster.egress(from, to).rail};
  };
  Cluster two_nics{8, 4};
  two_nics.set_rails({0, 0, 1, 1, 0, 0, 1, 1});
  EXPECT_EQ(egress(two_nics, 0, 5), std::pair(0, 0));
  EXPECT_EQ(egress(two_nics, 0, 7), std::pair(3, 1));
  // The second host has no rank on rail 3, but it has the NIC.
  EXPECT_EQ(egress({6, 4}, 5, 3), std::pair(5, 3));
  // Ranks dealt out host by host, as by mpirun's --map-by node.
  EXPECT_EQ(egress(Cluster{{0, 1, 0, 1}}, 0, 3), std::pair(2, 1));
  Cluster joined{8, 4};
  joined.joins_rails = true;
  EXPECT_EQ(egress(joined, 1, 6), std::pair(1, 1));
}

TEST(Pairs, KeepToARailAndLeaveTheHost) {
  const Cluster cluster{15, 3};
  Pairs all;
  for (int round = 0; round < fabric::tournament_rounds(cluster); ++round) {
    std::ranges::copy(fabric::tournament_round(cluster, round), std::back_inserter(all));
  }
  EXPECT_EQ(std::set(all.begin(), all.end()).size(), 3 * 5 * 4);
  const Pairs incast = fabric::read_incast(options_of({{"root", "4"}}), cluster);
  EXPECT_EQ(incast, (Pairs{{1, 4}, {13, 4}, {10, 4}, {7, 4}}));
  EXPECT_EQ(fabric::permutation(cluster, 3).size(), 15);
  EXPECT_EQ(fabric::halves_of(cluster).size(), 6);
  for (const Pairs& pairs : {all, fabric::permutation(cluster, 3), fabric::halves_of(cluster)}) {
    for (const auto& [from, to] : pairs) {
      EXPECT_EQ(from % 3, to % 3);
      EXPECT_NE(from, to);
    }
  }
  EXPECT_THAT(refusal([&] {
                fabric::read_incast(options_of({{"senders", "5"}}), cluster);
              }),
              AllOf(HasSubstr("at most 4"), HasSubstr("--cross-rails")));
}

TEST(Pairs, CrossRailsThatAreJoined) {
  Cluster cluster{12, 3};
  cluster.joins_rails = true;
  std::set<std::pair<int, int>> all;
  for (int round = 0; round < fabric::tournament_rounds(cluster); ++round) {
    std::set<int> busy;
    for (const auto& [from, to] : fabric::tournament_round(cluster, round)) {
      EXPECT_NE(from / 3, to / 3);
      EXPECT_TRUE(busy.insert(from).second && busy.insert(to).second);
      all.emplace(from, to);
    }
  }
  EXPECT_EQ(all.size(), 12 * 9);
  for (const auto& [from, to] : fabric::permutation(cluster, 1)) EXPECT_NE(from % 3, to % 3);
  EXPECT_EQ(fabric::read_incast({}, cluster).size(), 9);
}

TEST(Backend, IsTheHostsForPointToPointWorkloads) {
  const auto chosen = [](const char* workload, const std::map<std::string, std::string>& flags) {
    const Job job{workload, options_of(flags), 4};
    return job.backend + " " + job.memory;
  };
  EXPECT_EQ(chosen("allreduce", {}), "auto auto");
  EXPECT_EQ(chosen("soak", {}), "auto auto");
  EXPECT_EQ(chosen("incast", {}), "host auto");
  EXPECT_EQ(chosen("incast", {{"require", "gpudirect"}}), "host gpu");
  EXPECT_EQ(chosen("incast", {{"backend", "host"}}), "host host");
  EXPECT_EQ(chosen("incast", {{"backend", "nccl"}}), "nccl gpu");
  EXPECT_EQ(chosen("incast", {{"transport", "native"}}), "nccl gpu");
  EXPECT_EQ(chosen("allreduce", {{"memory", "gpu"}}), "host gpu");
  EXPECT_EQ(chosen("allreduce", {{"require", "gpudirect"}}), "nccl gpu");
  EXPECT_THAT(refusal([&] {
                chosen("incast", {{"backend", "nccl"}, {"memory", "host"}});
              }),
              HasSubstr("Leave out --memory host"));
}

}  // namespace
}  // namespace fabscope::testing
