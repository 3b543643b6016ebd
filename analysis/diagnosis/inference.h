// Finds the fewest links whose lost capacity explains the slow transfers, and spares the fast ones.
#pragma once

#include "analysis/diagnosis/context.h"

namespace fabscope::causes {

/// A matched transfer, held to the links that it crossed.
struct Sample {
  [[nodiscard]] double busy_ns() const { return static_cast<double>(matched->busy_ns); }
  [[nodiscard]] double idle_ns() const { return std::max(busy_ns() - needed_ns, 0.0); }
  [[nodiscard]] std::pair<int, int> ports() const { return {matched->tx, matched->rx}; }

  const MatchedTransfer* matched;
  double deficit_ns;  ///< Against its ports alone.
  double needed_ns;   ///< By the fullest link that it is known to cross.
  bool shows_a_rate = false;
  bool is_slow = false;
  bool is_lossy = false;  ///< Its sender retransmitted often enough to have slowed it.
  /// Flow control stopped its sender, or its acknowledgements queued: it may be another's victim.
  bool is_held = false;
  bool is_throttled = false;  ///< Congestion control slowed its sender, then or before.
  bool is_explained = false;
};
using Samples = std::vector<Sample*>;

/// A cable that lost capacity, in one direction or both; or those of a host.
struct Fit {
  void join(const Fit& other);
  /// A port's cable has the port's number.
  [[nodiscard]] bool has_cable(int cable) const;
  [[nodiscard]] bool is_of_host() const;
  /// In either direction.
  [[nodiscard]] bool is_crossed_by(const Sample& sample) const;
  [[nodiscard]] double lost_ns() const;
  /// The port at the other end of all its flows, if it is a port's cable and there is only one.
  [[nodiscard]] std::optional<int> only_peer() const;

  std::vector<int> links{};
  Samples samples{};
  Interval span{INT64_MAX, 0};
  double capacity = 1;  ///< What was left of it.
  double score = 0;  ///< The idle time that it explains, less what it would have added to others.
  bool has_queue = false;     ///< Or another sign that it was the bottleneck.
  std::vector<int> rivals{};  ///< Links that would explain the same.
};

class Inference {
 public:
  explicit Inference(const Context& context);

  /// For links that counters accuse. They explain the slow transfers that crossed them, or may
  /// have, and that `is_its` takes.
  Fit accuse(std::vector<int> accused, const std::function<bool(const Sample&)>& is_its);
  /// The cable that explains most of what is left, if one does. `is_first` if none has been found.
  std::optional<Fit> next(bool is_first);
  /// Adds those that were slow at its time, for its sake, though they did not cross it that way.
  void add_victims(Fit& fit);
  /// Those that nothing has explained, and that their ports did not hold up.
  [[nodiscard]] Samples left();

  [[nodiscard]] Samples on(int link);
  /// Whether it was the bottleneck, if the counters or the acknowledgements tell.
  [[nodiscard]] std::optional<bool> had_queue(int link, double lost_ns) const;

  /// Null unless it had a queue for longer than its bytes and pauses take at its full rate.
  [[nodiscard]] const SlowDrain* slow_drain(int link) const;

  bool has_placed_loss = false;  ///< A link has counted it, so no other is suspected of it.
  const Context& context;
  const std::vector<Signals> ports, whole_run;
  const std::vector<LinkSignals> links, links_in_run;

 private:
  struct Crossing {
    Sample* sample;
    double wire_ns;  ///< For all that the link carried meanwhile.
  };

  struct Hypothesis;

  void add_samples();
  void judge_samples();
  [[nodiscard]] bool is_paused(const Sample& sample) const;
  /// Whether flow control held back any link that its flows cross.
  [[nodiscard]] bool is_stopped_on_paths(int link, double lost_ns) const;
  /// How the link would have had to fail to slow them, unless it is ruled out.
  [[nodiscard]] std::optional<Hypothesis> suppose(int link, bool is_first, bool is_accused) const;
  /// `is_accused` if its cable's other direction is slow, which rules congestion out.
  [[nodiscard]] Fit fit(int link, bool is_first, bool is_accused = false) const;
  /// The best fit of each cable that has one, the best first.
  [[nodiscard]] std::vector<Fit> fit_cables(bool is_first) const;
  [[nodiscard]] std::optional<double> usual_idle(const Fit& fit) const;
  /// What the delay of its acknowledgements amounts to, beyond the round trips of any queue.
  [[nodiscard]] double queued_back_bytes(const MatchedTransfer& matched) const;

  std::vector<Sample> samples_;
  std::vector<std::vector<Crossing>> crossings_;  ///< By link, in the order of time.
  std::vector<bool> is_shared_;  ///< By link: its senders can fill it though it is sound.
  bool is_overmarked_ = false;   ///< Marks alone can have slowed any sender.
  double most_marks_ = 0, deepest_queue_ = 0;
  double pausing_queue_ =
      0;  ///< The deepest before a link that was full, and whose flows were paused.
};

/// Of fits that come best first: those that explain about as much as it, of other transfers.
std::size_t count_as_bad(const std::vector<Fit>& fits);
double sum_of(const Samples& samples, const std::function<double(const Sample&)>& value);
/// Of their time under way, what their ports needed.
double rate_fraction(const Samples& samples);
/// Whether those for which it holds have most of the deficit.
bool mostly(const Samples& samples, const std::function<bool(const Sample&)>& holds);

}  // namespace fabscope::causes
