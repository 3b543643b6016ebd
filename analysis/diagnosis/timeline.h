// Every rank's operations, and what each one waited for.
#pragma once

#include <deque>
#include <unordered_map>

#include "analysis/analyzers/common/survey.h"
#include "analysis/diagnosis/places.h"

namespace fabscope::causes {

/// An operation of one rank. It starts `gap_ns` after those before it have ended, and ends
/// `work_ns` after it and its peers have started. The other steps that it names are of its phase.
struct Step {
  std::int64_t start_ns, end_ns;
  std::int64_t due_ns;          ///< When it had been enqueued, and what it follows had ended.
  std::int64_t compute_ns = 0;  ///< As configured.
  std::int64_t bytes = 0;       ///< Payload sent or received, whichever is more.
  std::int64_t inside_ns = 0;   ///< Before its first transfer and after its last.
  /// In a traced program: how long after most members it came, and the last member's time.
  std::int64_t gap_ns = 0, work_ns = 0;
  std::int32_t rank, section;
  std::int32_t previous = none, after = none;
  std::int32_t woken_by = none;   ///< What its host seems to have waited for before enqueuing it.
  std::int32_t late_peer = none;  ///< The last to start of those that it has transfers with.
  std::int32_t instance = none;
  std::int32_t exchange = none;  ///< Of messages whose ends the connections do not all show.
  float flags = 1;               ///< Bytes that NCCL's protocol sends for one of payload.
  std::uint16_t hops = 1;
  bool communicates = false;
  bool is_kernel = false;  ///< It has no configured time, and goes with the rank's load.
  bool waits_for_members = false;
  /// By the clocks' error it ended before a peer began, so its time was all waiting.
  bool seems_early = false;
};

/// All sections of one name.
struct Phase {
  std::string name;
  std::vector<Step> steps;
  /// The members of each collective.
  std::vector<std::vector<std::int32_t>> instances;
  /// Twice a step's index for its start, and one more for its end, in the order of time.
  std::vector<std::uint32_t> events;
  std::int32_t exchanges = 0;
  std::int64_t length_ns = 0;
  /// Whether its length is that of its critical path, and not set by arrivals or unseen work.
  bool is_closed = false;
};

struct StepId {
  std::int32_t phase = none;
  std::int32_t step = none;

  auto operator<=>(const StepId&) const = default;
};

class Timeline {
 public:
  /// Past `max_steps`, it keeps evenly spaced blocks of each section.
  Timeline(const Survey& survey, std::int64_t max_steps) : survey_{survey}, max_steps_{max_steps} {
    half_joined_.max_load_factor(0.25);  // With a million, each collision is a miss of the cache.
  }

  /// Returns the step of each operation that has one.
  std::vector<StepId> add_rank(int rank, const trace::RankTrace& trace);
  /// Call once, after the last rank.
  void finish(const std::set<std::string>& open_loops);

  [[nodiscard]] const std::deque<Phase>& phases() const { return phases_; }
  [[nodiscard]] double share_kept() const {
    return offered_ > 0 ? static_cast<double>(kept_) / static_cast<double>(offered_) : 0;
  }

 private:
  class RankPass;

  /// The transfers of one step on a connection end at this count.
  struct Turn {
    std::int64_t transfers;
    StepId id;
  };
  /// Communicator, kind, sequence number, and how often that number has come before.
  using InstanceKey = std::tuple<std::uint64_t, std::string, std::int64_t, int>;

  /// Communicator, kind, section, iteration, and which of the iteration's it is.
  using ExchangeKey = std::tuple<std::uint64_t, std::string, std::int32_t, std::int64_t, int>;

  std::int32_t phase_named(trace::Text name);
  void join(const std::vector<Turn>& one_end, const std::vector<Turn>& other_end);
  void join_exchange(std::vector<StepId>& members);

  const Survey& survey_;
  std::int64_t max_steps_;
  std::optional<double> share_;
  std::int64_t offered_ = 0;
  std::int64_t kept_ = 0;
  std::deque<Phase> phases_;
  std::map<std::string, std::int32_t, std::less<>> phase_by_name_;
  std::map<InstanceKey, StepId> instances_;
  std::map<ExchangeKey, std::vector<StepId>> exchanges_;
  std::unordered_map<std::uint64_t, std::vector<Turn>> half_joined_;  ///< By the connection's pair.
};

}  // namespace fabscope::causes
