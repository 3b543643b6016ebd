#include "analysis/hosts/screen/screening.h"

#include <algorithm>
#include <set>

#include "workloads/fabric/pairs.h"

namespace fabscope::screen {
namespace {

/// Enough for all pairs of as many hosts.
constexpr int max_rounds = 8;
/// Slow hosts can have a part in every pair, so the best pair takes several rounds to find. Among
/// few hosts that is so likely that it takes all.
constexpr int rounds_for_reference = 3;
constexpr std::size_t failures_to_condemn = 2;

/// Neighbours first, and then the rounds of a tournament in which all meet all.
std::vector<Pair> round_of(const std::vector<int>& hosts, std::size_t round) {
  const auto count = static_cast<int>(hosts.size());
  std::vector<Pair> pairs;
  for (int first = 0; round == 0 && first + 1 < count; first += 2)
    pairs.push_back({hosts[first], hosts[first + 1]});
  if (round == 0 || count < 2) return pairs;
  for (const auto& [one, other] :
       fabric::round_among(count, static_cast<int>(round) % fabric::rounds_among(count)))
    pairs.push_back({hosts[std::min(one, other)], hosts[std::max(one, other)]});
  return pairs;
}

bool is_below(const Trial& trial, BitRate reference, double share) {
  return trial.summary->rate.bits_per_s < share * reference.bits_per_s;
}

/// Higher for what `auto` prefers.
int grade_of(const PairSummary& summary) {
  return 2 * (summary.backend == "nccl" || summary.uses_gpudirect) + (summary.transport != "tcp");
}

class Screener {
 public:
  Screener(Tester& tester, const Standard& standard) : tester_{tester}, standard_{standard} {
    for (std::string& reason : tester.reach()) {
      if (reason.empty()) reachable_.push_back(static_cast<int>(result_.verdicts.size()));
      const Health health = reason.empty() ? Health::undecided : Health::unreachable;
      result_.verdicts.push_back({health, std::move(reason)});
    }
    result_.reference = standard.line_rate;
  }

  Screening run() {
    survey();
    while (retest()) continue;
    for (const int host : reachable_) decide(host);
    descend();
    return std::move(result_);
  }

 private:
  void survey() {
    std::set<std::pair<int, int>> met;
    int rounds = 0;
    for (std::size_t round = 0; round <= reachable_.size() && rounds < max_rounds; ++round) {
      std::vector<Pair> pairs = round_of(reachable_, round);
      std::erase_if(pairs, [&](Pair pair) { return !met.emplace(pair.first, pair.second).second; });
      if (pairs.empty()) continue;
      test(pairs);
      ++rounds;
      const bool has_best = rounds >= rounds_for_reference && reachable_.size() > max_rounds;
      if (!healthy_.empty() && (standard_.line_rate || has_best)) return;
    }
  }

  /// Tries each suspect beside a healthy host. False if none needs that any more.
  bool retest() {
    const std::vector<int> partners{healthy_.begin(), healthy_.end()};
    std::vector<Pair> together;
    std::optional<Pair> alone;
    std::set<int> busy;
    for (const int host : reachable_) {
      if (partners.empty() || healthy_.contains(host)) continue;
      const std::vector<std::size_t> failures = trials_beside_healthy(host);
      const Trial* last = failures.empty() ? nullptr : &result_.trials[failures.back()];
      // Other pairs' traffic may be what slowed it.
      const bool is_slow = last && last->outcome == Outcome::slow;
      if (failures.size() >= failures_to_condemn && (!is_slow || last->ran_alone)) continue;
      int partner = partners[turn_++ % partners.size()];
      if (last && last->pair.has(partner)) partner = partners[turn_++ % partners.size()];
      if (is_slow) {
        alone = {host, partner};
      } else if (busy.insert(partner).second) {
        together.push_back({host, partner});
      }
    }
    if (together.empty() && alone) together = {*alone};
    if (!together.empty()) test(together);
    return !together.empty();
  }

  [[nodiscard]] std::vector<std::size_t> trials_beside_healthy(int host) const {
    std::vector<std::size_t> found;
    for (std::size_t i = 0; i < result_.trials.size(); ++i) {
      const Pair pair = result_.trials[i].pair;
      if (pair.has(host) && healthy_.contains(pair.other_than(host))) found.push_back(i);
    }
    return found;
  }

  void test(const std::vector<Pair>& pairs) {
    std::ranges::move(tester_.test(pairs, Layer::job), std::back_inserter(result_.trials));
    judge_all();
  }

  /// A new best pair changes what the earlier ones are worth.
  void judge_all() {
    std::pair<int, double> best{0, 0};
    for (const Trial& trial : result_.trials) {
      if (!trial.summary) continue;
      best = std::max(best, {grade_of(*trial.summary), trial.summary->rate.bits_per_s});
      if (!standard_.line_rate) result_.reference = {best.second};
    }
    healthy_.clear();
    for (Trial& trial : result_.trials) {
      if (!trial.summary) continue;
      trial.outcome = grade_of(*trial.summary) < best.first                  ? Outcome::fell_back
                      : is_below(trial, *result_.reference, standard_.share) ? Outcome::slow
                                                                             : Outcome::passed;
      if (trial.outcome == Outcome::passed) healthy_.insert({trial.pair.first, trial.pair.second});
    }
  }

  void decide(int host) {
    Verdict& verdict = result_.verdicts[host];
    if (!healthy_.empty()) verdict.health = healthy_.contains(host) ? Health::healthy : Health::bad;
    if (verdict.health == Health::bad) {
      verdict.trial = trials_beside_healthy(host).back();
      return;
    }
    for (std::size_t i = 0; i < result_.trials.size(); ++i) {
      const Trial& trial = result_.trials[i];
      if (!trial.pair.has(host)) continue;
      const bool is_best =
          trial.outcome == Outcome::passed &&
          (!verdict.trial || !is_below(trial, result_.trials[*verdict.trial].summary->rate, 1));
      if (is_best || verdict.health == Health::undecided) verdict.trial = i;
    }
  }

  std::vector<Trial> test_layers(Pair pair) {
    std::vector<Trial> layers;
    for (const Layer layer : {Layer::host_memory, Layer::gpu_memory, Layer::nccl}) {
      const std::vector<Trial>& healthy = result_.healthy_layers;
      if (!healthy.empty() && healthy[layers.size()].outcome == Outcome::cannot_run) {
        layers.emplace_back(healthy[layers.size()]).pair = pair;
      } else {
        layers.push_back(tester_.test({pair}, layer).front());
      }
    }
    return layers;
  }

  void descend() {
    std::set<std::size_t> slow;
    for (const Verdict& verdict : result_.verdicts) {
      if (!verdict.trial || result_.trials[*verdict.trial].outcome != Outcome::slow) continue;
      if (verdict.health == Health::bad || slow.empty()) slow.insert(*verdict.trial);
    }
    if (slow.empty()) return;
    const auto good = std::ranges::find(result_.trials, Outcome::passed, &Trial::outcome);
    if (good != result_.trials.end()) result_.healthy_layers = test_layers(good->pair);
    for (const std::size_t index : slow) {
      const Pair pair = result_.trials[index].pair;
      judge_layers(result_.descents.emplace_back(Descent{pair, test_layers(pair)}));
    }
  }

  void judge_layers(Descent& descent) const {
    for (std::size_t i = 0; i < descent.layers.size(); ++i) {
      Trial& trial = descent.layers[i];
      std::optional<BitRate> reference = result_.reference;
      if (!result_.healthy_layers.empty()) {
        // A layer that a healthy pair cannot run says nothing of this one.
        const auto& healthy = result_.healthy_layers[i].summary;
        reference = healthy ? std::optional{healthy->rate} : std::nullopt;
      } else if (trial.outcome == Outcome::cannot_run) {
        continue;
      }
      if (!reference) continue;
      if (trial.summary && is_below(trial, *reference, standard_.share))
        trial.outcome = Outcome::slow;
      if (trial.outcome != Outcome::passed && !descent.losing) descent.losing = trial.layer;
    }
  }

  Tester& tester_;
  Standard standard_;
  Screening result_;
  std::vector<int> reachable_;
  std::set<int> healthy_;
  std::size_t turn_ = 0;
};

}  // namespace

Screening screen_hosts(Tester& tester, const Standard& standard) {
  return Screener{tester, standard}.run();
}

}  // namespace fabscope::screen
