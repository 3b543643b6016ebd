// The screen's choice of pairs and its verdicts, on hosts whose state the test knows.
#include "analysis/hosts/screen/screening.h"

#include <cmath>
#include <map>
#include <set>

#include "tests/support/expect.h"

namespace fabscope::screen {
namespace {

using ::testing::ElementsAre;

/// A letter for each host: good, slow, unreachable, hanging, without its GPU (c), or slow on GPU
/// memory alone (d).
class KnownHosts final : public Tester {
 public:
  explicit KnownHosts(std::string states) : states_{std::move(states)} {}

  std::vector<std::string> reach() override {
    std::vector<std::string> reasons;
    reasons.reserve(states_.size());
    for (const char state : states_) reasons.emplace_back(state == 'u' ? "no route" : "");
    return reasons;
  }

  std::vector<Trial> test(const std::vector<Pair>& pairs, Layer layer) override {
    std::set<int> busy;
    std::vector<Trial> trials;
    for (const Pair pair : pairs) {
      EXPECT_TRUE(busy.insert(pair.first).second && busy.insert(pair.second).second);
      const auto has = [&](char state) {
        return states_.at(pair.first) == state || states_.at(pair.second) == state;
      };
      EXPECT_FALSE(has('u'));
      Trial& trial = trials.emplace_back(Trial{pair, layer, pairs.size() == 1, Outcome::hung});
      if (has('h')) continue;
      const bool is_slow = has('s') || (has('d') && layer != Layer::host_memory) ||
                           (is_crowded && pairs.size() > 1 && pair.has(0));
      trial.outcome = Outcome::passed;
      trial.summary = {{is_slow ? 40e9 : 95e9}, 0, has('c') ? "host" : "nccl", "verbs"};
    }
    return trials;
  }

  bool is_crowded = false;  ///< Host 0 is slow while other pairs run.

 private:
  std::string states_;
};

constexpr Standard by_line_rate{BitRate{100e9}, 0.8};
constexpr Standard by_best_pair{std::nullopt, 0.8};

std::string states_found(const Screening& screening) {
  std::string found;
  for (const Verdict& verdict : screening.verdicts) {
    if (verdict.health != Health::bad) {
      found += "gu-?"[static_cast<int>(verdict.health)];
    } else {
      found += "-sc-h"[static_cast<int>(screening.trials.at(verdict.trial.value()).outcome)];
    }
  }
  return found;
}

TEST(Screening, TellsEveryBadHostFromItsPartnerWhereTwoAreGood) {
  for (const int hosts : {3, 4, 5}) {
    for (int code = 0; code < std::pow(5, hosts); ++code) {
      std::string states;
      for (int rest = code; std::ssize(states) < hosts; rest /= 5) states += "gsuhc"[rest % 5];
      if (std::ranges::count(states, 'g') < 2) continue;
      KnownHosts tester{states};
      ASSERT_EQ(states_found(screen_hosts(tester, by_best_pair)), states);
      // One round is enough then, in which every pair may lack a GPU.
      if (states.find('c') != states.npos) continue;
      ASSERT_EQ(states_found(screen_hosts(tester, by_line_rate)), states);
    }
  }
}

TEST(Screening, BlamesNobodyWithoutAGoodPair) {
  KnownHosts tester{"gsu"};
  const Screening screening = screen_hosts(tester, by_line_rate);
  EXPECT_EQ(states_found(screening), "??u");
  ASSERT_EQ(screening.descents.size(), 1);
  EXPECT_EQ(screening.descents[0].losing, Layer::host_memory);
}

TEST(Screening, ClearsAHostThatOnlyOtherPairsTrafficSlowed) {
  KnownHosts tester{"gggggg"};
  tester.is_crowded = true;
  EXPECT_EQ(states_found(screen_hosts(tester, by_line_rate)), "gggggg");
}

TEST(Screening, NamesTheFirstLayerThatLosesTheBandwidth) {
  KnownHosts tester{"gdgsg"};
  std::map<char, std::optional<Layer>> layers;
  for (const Descent& descent : screen_hosts(tester, by_line_rate).descents) {
    layers[descent.pair.has(1) ? 'd' : 's'] = descent.losing;
  }
  EXPECT_THAT(layers,
              ElementsAre(std::pair{'d', Layer::gpu_memory}, std::pair{'s', Layer::host_memory}));
}

TEST(Screening, TriesAThousandGoodHostsOnceEach) {
  std::string states(1024, 'g');
  states[700] = 'h';
  KnownHosts tester{states};
  const Screening screening = screen_hosts(tester, by_line_rate);
  EXPECT_EQ(states_found(screening), states);
  EXPECT_LE(screening.trials.size(), 512 + 3);
}

}  // namespace
}  // namespace fabscope::screen
