#pragma once

#include <deque>
#include <memory>

#include "workloads/core/measurement.h"
#include "workloads/fabric/load.h"

namespace fabscope::fabric {

/// One rank's part in a load.
///
/// Receives are posted ahead and must all be met, so a timed load ends by agreement: each member
/// tells the first how many repeats it has enqueued, and all make up the most.
class LoadMember {
 public:
  /// Enough that a stream never waits for the host, and few enough that a load ends soon after its
  /// time.
  static constexpr std::size_t repeats_ahead = 3;

  /// `number` is the load's in its trial, and `load` must outlive this.
  LoadMember(Rank& rank, const Load& load, int number, Group group, Stream stream);

  /// These three enqueue. The check is of what the last repeat left.
  void set_up(bool checks);
  void spoil_outputs();
  void check();

  /// A warm-up is not paced.
  void begin(const std::string& phase, PhaseKind kind, Seconds start, const Length& length);
  /// Enqueues what is due, and adds what it waits for. Returns whether it has finished.
  bool advance(Wake& wake);
  void take(const Note& note);

  [[nodiscard]] int number() const { return number_; }
  /// Of a paced load: the least that it was behind its timetable in its last quarter.
  [[nodiscard]] Seconds backlog() const { return backlog_ - senders_delay_; }

 private:
  enum class State : std::uint8_t { open, closing, agreed };

  void enqueue();
  void close();
  void count_member(std::int64_t repeats);
  [[nodiscard]] Seconds due(std::int64_t repeat) const { return start_ + repeat * period_; }

  Rank& rank_;
  const Load& load_;
  int number_;
  int place_;
  Stream stream_;
  Allocation memory_;
  std::vector<std::unique_ptr<Step>> steps_;
  std::vector<Ticket> last_;  ///< By step.

  std::string phase_;
  PhaseKind kind_ = PhaseKind::warmup;
  State state_ = State::open;
  Seconds start_{0}, period_{0}, backlog_{0};
  Seconds senders_delay_{0};  ///< How much later the first member left the barrier.
  std::optional<Seconds> deadline_;
  std::int64_t limit_ = 0, enqueued_ = 0;
  std::int64_t maximum_ = 0;
  std::size_t members_heard_ = 0;
  std::deque<Ticket> in_flight_;
};

}  // namespace fabscope::fabric
