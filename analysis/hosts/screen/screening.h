// Which pairs of hosts to try, and what their results say of each host.
#pragma once

#include <vector>

#include "analysis/hosts/screen/pair_summary.h"

namespace fabscope::screen {

/// `job` is the backend and transport that the user's flags give.
enum class Layer { job, host_memory, gpu_memory, nccl };

enum class Outcome { passed, slow, fell_back, wrong_data, hung, failed, cannot_run };

struct Pair {
  int first, second;

  [[nodiscard]] bool has(int host) const { return first == host || second == host; }
  [[nodiscard]] int other_than(int host) const { return first == host ? second : first; }
};

struct Trial {
  Pair pair;
  Layer layer = Layer::job;
  bool ran_alone = false;
  /// `passed` for any that ran well, until it is judged against the others.
  Outcome outcome = Outcome::passed;
  std::optional<PairSummary> summary{};
  std::string reason{};  ///< Why it has no summary.
  std::string log{};
};

class Tester {
 public:
  virtual ~Tester() = default;
  /// By host: why no process starts there, or else nothing.
  virtual std::vector<std::string> reach() = 0;
  /// No host is in two of the pairs.
  virtual std::vector<Trial> test(const std::vector<Pair>& pairs, Layer layer) = 0;
};

enum class Health { healthy, unreachable, bad, undecided };

struct Verdict {
  Health health = Health::undecided;
  std::string reason{};  ///< Why it is unreachable.
  /// The one that decides: a healthy host's best, or another's last.
  std::optional<std::size_t> trial{};
};

/// A slow pair on each layer in turn.
struct Descent {
  Pair pair;
  std::vector<Trial> layers;
  std::optional<Layer> losing{};  ///< The first that is slow or fails.
};

struct Screening {
  std::vector<Verdict> verdicts;  ///< By host.
  std::vector<Trial> trials;      ///< On the job's layer, in order.
  std::optional<BitRate> reference;
  std::vector<Trial> healthy_layers;  ///< What a descent is held against, if a pair is healthy.
  std::vector<Descent> descents;
};

struct Standard {
  std::optional<BitRate> line_rate;  ///< Without it, pairs are held against the best one.
  double share;                      ///< Of that, which a pair must reach.
};

/// A host is healthy if any pair with it passes, and bad if it fails twice beside healthy ones.
Screening screen_hosts(Tester& tester, const Standard& standard);

}  // namespace fabscope::screen
