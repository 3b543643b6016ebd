// `fabscope accept`, in the simulator and in the lab. trials.py draws many more faults.
#include <regex>

#include "launch/lab/lldp.h"
#include "tests/system/fixture.h"

namespace fabscope::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::Not;

class Accept : public Programs {
 protected:
  /// Each finding's cause and place.
  std::string findings_of(const Command& arguments, int status) {
    const Finished done = fabscope(join({{"accept", "--json", "--out", out}, arguments}));
    EXPECT_EQ(done.status, status) << done.err;
    report = Json::parse(done.out);
    EXPECT_EQ(report["passed"], status == 0) << report["marks"];
    std::multiset<std::string> found;
    for (const Json& each : report["findings"]) {
      found.insert(each["cause"].get<std::string>() + " " +
                   (each["link"].is_null() ? each["rank"] : each["link"]).dump() + ";");
    }
    return std::accumulate(found.begin(), found.end(), std::string{});
  }

  Command simulated(const std::string& more, int width = 4) {
    const std::string count = std::to_string(width);
    return join({{"--topology", write_file(scratch, "fabric.toml",
                                           "kind = 'rail'\nline-rate = '400G'\nranks-per-host = 8\n"
                                           "ranks-per-leaf = " +
                                               count + "\nspines = " + count)},
                 words(more)});
  }

  Json report;
};

TEST_F(Accept, CoversEveryLinkOf512GpusAndFindsTwoBadUplinks) {
  EXPECT_EQ(findings_of(simulated("--np 512 --fault slow-link:leaf=3,spine=17,rate=330G "
                                  "--fault loss:leaf=12,spine=4,percent=0.5",
                                  32),
                        3),
            R"(packet_loss ["leaf12","spine4"];slow_link ["leaf3","spine17"];)");
  EXPECT_EQ(report["coverage"]["covered"], 2 * (512 + 16 * 32));
  EXPECT_EQ(report["coverage"]["links"], report["coverage"]["covered"]);
}

TEST_F(Accept, FillsAnUplinkThatIsFasterThanANic) {
  const std::string fabric =
      write_file(scratch, "fat.toml", "line-rate = '100G'\nranks-per-leaf = 4\nspines = 2");
  EXPECT_EQ(findings_of(join({words("--np 12 --fault slow-link:leaf=1,spine=0,rate=140G "
                                    "--fault slow-link:rank=5,rate=70G"),
                              {"--topology", fabric}}),
                        3),
            R"(slow_link 5;slow_link ["leaf1","spine0"];)");
  for (const Json& cable : report["cables"]) {
    if (cable["link"] != Json::array({"leaf1", "spine0"})) continue;
    for (const char* way : {"tx", "rx"}) EXPECT_NEAR(cable[way]["of_predicted"], 0.7, 0.02);
  }
}

TEST_F(Accept, FindsADeadSpineAndLooksPastANarrowCore) {
  const auto on = [&](const std::string& name, const std::string& shape, const std::string& flags) {
    out = scratch.path() / name;
    const std::string file = write_file(
        scratch, "fabric.toml", "line-rate = '400G'\nranks-per-leaf = 4\nspines = 2\n" + shape);
    return findings_of(join({{"--topology", file}, words(flags)}), 3);
  };
  EXPECT_EQ(on("two", "", "--np 8 --fault link-down:leaf=0,spine=1"),
            R"(link_down ["leaf0","spine1"];)");
  const std::string pods = "leaves-per-pod = 2\ncores-per-spine = 2\ncore-oversubscription = 4";
  EXPECT_EQ(on("uplink", pods, "--np 32 --fault slow-link:leaf=2,spine=2,rate=400G").substr(0, 9),
            "slow_link");
  EXPECT_EQ(report["findings"].size(), 1);
  EXPECT_THAT(report["findings"][0].dump(), HasSubstr(R"(["leaf2","spine2"])"));
  EXPECT_EQ(on("nic", pods, "--np 32 --fault slow-link:rank=5,rate=300G"), "slow_link 5;");
}

TEST_F(Accept, LeavesABadHostOutOfTheHealthyAndJudgesByTheUsersMarks) {
  const Command slow = simulated("--np 32 --fault slow-link:rank=19,rate=320G,direction=rx");
  EXPECT_EQ(findings_of(slow, 3), "slow_link 19;");
  EXPECT_EQ(report["findings"][0]["direction"], "rx");
  EXPECT_EQ(read_file(out / "healthy-hosts"), "host0\nhost1\nhost3\n");
  const Command lenient =
      join({slow,
            {"--marks",
             write_file(scratch, "own.toml", "link-of-peers = '70%'\nlink-of-predicted = '70%'")}});
  EXPECT_THAT(fabscope(join({{"accept", "--out", out}, lenient})).err, HasSubstr("other settings"));
  out = scratch.path() / "lenient";
  EXPECT_EQ(findings_of(lenient, 0), "");
}

TEST_F(Accept, FindsWhereACablingFileDisagreesAndKeepsItsNamesText) {
  EXPECT_EQ(findings_of(simulated("--np 32"), 0), "");
  const std::string own = out / "cables.csv";
  const std::string port = report["cables"][5]["ends"][0]["port"];
  out = scratch.path() / "again";
  EXPECT_EQ(findings_of(join({simulated("--np 32"), {"--cabling", own}}), 0), "");
  out = scratch.path() / "other";
  const std::string other =
      write_file(scratch, "other.csv", "host,nic,switch,port\nhost0," + port + ",<img src=x>,=1+1");
  EXPECT_EQ(findings_of(join({simulated("--np 32"), {"--cabling", other}}), 3), "miswired 5;");
  EXPECT_THAT(read_file(out / "report.html"),
              AllOf(HasSubstr("&lt;img src=x&gt; =1+1"), Not(HasSubstr("<img src=x>"))));
  out = scratch.path() / "spine";
  const std::string moved =
      write_file(scratch, "moved.csv",
                 std::regex_replace(read_file(own), std::regex{"down1"}, "down99",
                                    std::regex_constants::format_first_only));
  EXPECT_THAT(findings_of(join({simulated("--np 32"), {"--cabling", moved}}), 3),
              AllOf(HasSubstr("miswired"), Not(HasSubstr("link_down"))));
  // Its own list, with a NIC misspelt, and with every host under another name.
  for (const auto& [from, to, found] :
       {std::array<std::string, 3>{"(host0.,.)" + port, "$1typo", "miswired 5;"},
        {"host", "node", "miswired null;"}}) {
    out = scratch.path() / to;
    const std::string changed = write_file(
        scratch, "changed.csv", std::regex_replace(read_file(own), std::regex{from}, to));
    EXPECT_EQ(findings_of(join({simulated("--np 32"), {"--cabling", changed}}), 3), found);
  }
}

TEST_F(Accept, ListsItsPlanWithoutStartingAnything) {
  std::string hosts;
  for (int host = 0; host < 64; ++host) hosts += "n" + std::to_string(host) + ".invalid slots=8\n";
  const Command site{"--list", "--json", "--hostfile", write_file(scratch, "hosts", hosts)};
  const Finished done = fabscope(join({{"accept", "--out", out}, site}));
  ASSERT_EQ(done.status, 0) << done.err;
  EXPECT_EQ(Json::parse(done.out)["stages"].size(), 4);
  EXPECT_FALSE(fs::exists(out));
  const Finished suite = fabscope(join({words("suite training --np 512 --split rail"), site}));
  EXPECT_EQ(suite.status, 0) << suite.err;
}

TEST_F(Accept, RefusesBadInputBeforeItMakesAFolder) {
  for (const auto& [flags, fix] : std::map<std::string, std::string>{
           {"--lab 100M", "Give --np"},
           {"--host one.invalid", "two or more"},
           {"--lab 100M --np 4 --cabling missing.csv", "missing.csv"},
           {"--lab 100M --np 4 --fault link-down:leaf=0,spine=0", "--leaf-spine"},
           {"--lab 100M --np 4 --fault link-down:rank=0,until=1s", "Leave out its times"}}) {
    const Finished done = fabscope(join({{"accept", "--out", out}, words(flags)}));
    EXPECT_EQ(done.status, 2) << flags;
    EXPECT_THAT(done.err, HasSubstr(fix));
    EXPECT_FALSE(fs::exists(out));
  }
}

TEST_F(Accept, LongNamesADeadUplinkAndSwappedCablesInTheLab) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  if (!lab::Lldp::can_run()) GTEST_SKIP() << "this needs root and lldpd";
  EXPECT_EQ(findings_of(words("--np 8 --ranks-per-host 2 --lab 100M --leaf-spine leaves=2,spines=2 "
                              "--fault link-down:leaf=1,spine=0 --fault swap:rank=0,with=3"),
                        3),
            R"(link_down ["leaf1","spine0"];miswired 0;miswired 3;)");
}

TEST_F(Accept, LongGoesOnWithoutAHostWithASlowRailAndResumes) {
  if (const auto why = without_lab()) GTEST_SKIP() << *why;
  const Command site =
      words("--np 6 --ranks-per-host 2 --lab 100M --fault slow-link:rank=3,rate=60M");
  EXPECT_EQ(findings_of(site, 3), "slow_link 3;");
  EXPECT_EQ(read_file(out / "healthy-hosts"), "host0\nhost2\n");
  EXPECT_GT(report["marks"].back()["value"], 0.7) << "the suite ran without the slow rail";
  const Json first = report;
  findings_of(site, 3);
  EXPECT_EQ(report, first);
}

}  // namespace
}  // namespace fabscope::testing
