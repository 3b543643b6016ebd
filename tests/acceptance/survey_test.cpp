// The test of every link, on a fabric that is only arithmetic, and whose switches answer in each of
// the ways that real ones do.
#include <fmt/format.h>

#include <random>

#include "analysis/hosts/links/output.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

using namespace links;
using links::Flow;

enum class Answers : std::uint8_t { from_slash_31, from_slash_30, from_loopback, by_name, never };

/// Four NICs on each leaf, and four spines. All links carry 1 Gbit/s, or the share that they have.
class SmallFabric final : public Fabric {
 public:
  static constexpr int width = 4;

  SmallFabric(Answers answers, int leaves) : answers_{answers}, leaves_{leaves} {}

  std::vector<Nic> nics() override {
    std::vector<Nic> all(static_cast<std::size_t>(leaves_) * width);
    for (int i = 0; i < std::ssize(all); ++i) {
      all[i] = {.end = {fmt::format("n{}", i), "eth0"},
                .rank = i,
                .line_rate = 1e9,
                .predicted_rate = 1e9,
                .port_rate = 1e9,
                .neighbour = {fmt::format("leaf{}", i / width), fmt::format("p{}", i % width)}};
    }
    return all;
  }

  [[nodiscard]] bool routes_by_label() const override { return answers_ != Answers::by_name; }

  std::vector<Path> trace(const std::vector<Flow>& flows) override {
    std::vector<Path> paths(flows.size());
    for (std::size_t i = 0; answers_ != Answers::never && i < flows.size(); ++i) {
      const int from = flows[i].from / width, to = flows[i].to / width, spine = spine_of(flows[i]);
      paths[i] = {{{routes_by_label() ? End{.address = fmt::format("10.9.{}.1", from)}
                                      : nics()[flows[i].from].neighbour}},
                  from == to ? 1 : 3};
      if (from != to)
        paths[i].hops.insert(paths[i].hops.end(), {hop(from, spine, 1), hop(to, spine, 0)});
    }
    return paths;
  }

  Round run(const std::vector<Flow>& flows, const std::vector<Flow>& echoes) override {
    Round round{{}, std::vector<Echo>(echoes.size())};
    for (const Flow& flow : flows) {
      double share = std::exchange(stalls[flow.from], false) ? 0.5 : 1;
      for (const int leaf : {flow.from / width, flow.to / width}) {
        const auto own = shares.find({leaf, spine_of(flow)});
        if (flow.from / width != flow.to / width && own != shares.end()) share = own->second;
      }
      round.deliveries.push_back({share * 1e9, 1e4});
    }
    return round;
  }

  [[nodiscard]] Cabling cabling() const {
    Cabling all;
    for (int i = 0; i < leaves_ * width; ++i) {
      const int leaf = i / width, spine = i % width;
      all.push_back({{{{fmt::format("leaf{}", leaf), fmt::format("u{}", spine),
                        hop(leaf, spine, 0).end.address},
                       {fmt::format("spine{}", spine), fmt::format("d{}", leaf),
                        hop(leaf, spine, 1).end.address}}},
                     1e9});
    }
    return all;
  }

  std::map<std::pair<int, int>, double> shares;  ///< By leaf and spine.
  std::map<std::pair<int, int>, bool> is_down;   ///< Routing avoids such a cable.
  std::map<int, bool> stalls;                    ///< By NIC: its next flow is slow.

 private:
  [[nodiscard]] int spine_of(const Flow& flow) const {
    std::mt19937 hash(routes_by_label() ? flow.label + 16'384 * (flow.from + 64 * flow.to) : 0);
    int spine = static_cast<int>(routes_by_label() ? hash() % width : flow.to % width);
    while (is_down.contains({flow.from / width, spine}) ||
           is_down.contains({flow.to / width, spine}))
      spine = (spine + 1) % width;
    return spine;
  }

  /// The leaf's end of that cable, or the spine's.
  [[nodiscard]] Hop hop(int leaf, int spine, int is_spine) const {
    const std::array<End, 2> ends{{{fmt::format("leaf{}", leaf), fmt::format("u{}", spine)},
                                   {fmt::format("spine{}", spine), fmt::format("d{}", leaf)}}};
    if (answers_ == Answers::by_name) return {ends[is_spine], ends[1 - is_spine].port};
    if (answers_ == Answers::from_loopback)
      return {{.address = fmt::format("10.0.{}.{}", is_spine, is_spine ? spine : leaf)}};
    const int first = answers_ == Answers::from_slash_31 ? 2 * spine : 4 * spine + 1;
    return {{.address = fmt::format("10.1.{}.{}", leaf, first + is_spine)}};
  }

  Answers answers_;
  int leaves_;
};

Json surveyed(SmallFabric& fabric, const Cabling& cabling) {
  const Marks marks = read_marks(FABSCOPE_SOURCE_DIR "/launch/suites/pass-marks.toml");
  return json_report(Survey{fabric, {marks, cabling}, [](const std::string&) {}}, fabric.nics());
}

TEST(Survey, NamesASlowUplinkHoweverTheSwitchesAnswer) {
  for (const Answers answers :
       {Answers::from_slash_31, Answers::from_slash_30, Answers::from_loopback, Answers::by_name}) {
    SCOPED_TRACE(static_cast<int>(answers));
    SmallFabric fabric{answers, 4};
    const Json healthy = surveyed(fabric, {});
    EXPECT_EQ(healthy["findings"], Json::array());
    EXPECT_EQ(healthy["covered"], 2 * (16 + 16));
    fabric.shares[{2, 1}] = 0.84;
    const Json named = surveyed(fabric, fabric.cabling());
    ASSERT_EQ(named["findings"].size(), 1) << named["findings"];
    EXPECT_EQ(named["findings"][0]["link"], Json::array({"leaf2", "spine1"}));
    EXPECT_EQ(named["findings"][0]["alternatives"], Json::array());
    EXPECT_NEAR(named["figures"]["link-of-predicted"], 0.84, 1e-9);
    EXPECT_EQ(surveyed(fabric, {})["findings"].at(0)["link"][0], "leaf2");
  }
}

TEST(Survey, DoesNotBlameNicsThatStalledOnceForTheirLeafsSlowUplinks) {
  SmallFabric fabric{Answers::from_slash_31, 4};
  for (int i = 0; i < SmallFabric::width; ++i) {
    fabric.stalls[i] = true;
    fabric.shares[{0, i}] = 0.7;
  }
  const Json findings = surveyed(fabric, fabric.cabling())["findings"];
  EXPECT_EQ(findings.size(), SmallFabric::width);
  for (const Json& each : findings) EXPECT_TRUE(each["rank"].is_null()) << each;
}

TEST(Survey, FindsAnUplinkThatRoutingHasGivenUp) {
  for (const int leaves : {2, 4}) {
    SmallFabric fabric{Answers::from_slash_31, leaves};
    fabric.is_down[{0, 3}] = true;
    const Json findings = surveyed(fabric, fabric.cabling())["findings"];
    ASSERT_EQ(findings.size(), 1) << findings;
    EXPECT_EQ(findings[0]["cause"], "link_down");
    EXPECT_EQ(findings[0]["link"], Json::array({"leaf0", "spine3"}));
    EXPECT_EQ(findings[0]["alternatives"].size(), leaves == 2) << "two leaves cannot tell";
    Cabling nameless = fabric.cabling();
    for (PlannedCable& cable : nameless) cable.ends[0].address = cable.ends[1].address = "";
    EXPECT_THAT(surveyed(fabric, nameless)["findings"].at(0)["summary"],
                HasSubstr("leaf0 has 3 uplinks"));
  }
}

TEST(Survey, TellsAPortThatReportsLessThanItsRowFromABadCable) {
  SmallFabric fabric{Answers::from_slash_31, 4};
  Cabling cabling = fabric.cabling();
  cabling.push_back({{{{"n0", "eth0"}, {"leaf0", "p0"}}}, 2e9});
  const Json report = surveyed(fabric, cabling);
  ASSERT_EQ(report["findings"].size(), 1) << report["findings"];
  EXPECT_EQ(report["findings"][0]["summary"], "n0 eth0 runs at 1 Gbit/s, and should at 2 Gbit/s");
  EXPECT_EQ(report["covered"], 2 * (16 + 16));
  EXPECT_NEAR(report["figures"]["link-of-predicted"], 1, 1e-9);
  EXPECT_EQ(report["cables"][0]["tx"]["result"], "slow_link");
}

TEST(Survey, PointsAtTheCablingFileWhenAllItsSpeedsAreTooHigh) {
  SmallFabric fabric{Answers::from_slash_31, 4};
  Cabling cabling = fabric.cabling();
  for (const Nic& nic : fabric.nics()) cabling.push_back({{nic.end, nic.neighbour}, 2e9});
  const Json findings = surveyed(fabric, cabling)["findings"];
  ASSERT_EQ(findings.size(), 1) << findings;
  EXPECT_THAT(findings[0]["summary"], HasSubstr("16 of the 16 NICs are slower"));
}

TEST(Survey, ClaimsNoCoverageOfUplinksThatItCannotSee) {
  SmallFabric fabric{Answers::never, 2};
  const Json report = surveyed(fabric, {});
  EXPECT_TRUE(report["figures"]["links-covered"].is_null());
  EXPECT_THAT(report["notes"].dump(), HasSubstr("were not tested"));
}

}  // namespace
}  // namespace fabscope::testing
