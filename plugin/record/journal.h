#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "plugin/record/recorder.h"

namespace fabscope::plugin {

/// Numbers a process's phases and operations, and records them.
class Journal {
 public:
  Journal(Recorder& recorder, int rank) : recorder_{recorder}, rank_{rank} {}

  void begin_phase(spool::Name name, std::int64_t iteration, spool::PhaseKind kind,
                   std::int32_t section);
  void end_phase();
  [[nodiscard]] std::int32_t phase() const { return phase_.load(std::memory_order_relaxed); }

  /// Whether this thread has marked a phase, and so is one of the program's own.
  static bool& is_marking_thread();

  /// Stamps and records an operation, and returns its id.
  std::int64_t add(spool::Operation operation);
  void add(std::int64_t operation, const spool::Load& load);
  void add(std::int64_t operation, const spool::Task& task);
  void add(std::int64_t operation, const spool::Kernel& kernel);
  void add(const spool::Outcome& outcome);
  /// In the current phase.
  void add(spool::Mark mark);

  /// The emulator's operation that this thread is enqueueing, or `spool::unknown`.
  static std::int64_t& declared();

  void set_replay(std::int64_t captured, std::int64_t operation);
  /// The operation that a replay of `captured` now carries out.
  std::int64_t replay_of(std::int64_t captured);

  /// Before any operation.
  void set_rank(int rank) { rank_ = rank; }
  [[nodiscard]] spool::Attribution attribution(std::int64_t operation) const {
    return {rank_, operation};
  }

 private:
  Recorder& recorder_;
  std::atomic<int> rank_;
  std::atomic<std::int64_t> operations_{0};
  std::atomic<std::int32_t> phase_{spool::unknown};

  std::mutex mutex_;
  std::int32_t phases_ = 0;
  std::vector<std::int32_t> outer_phases_;
  std::map<std::int64_t, std::int64_t> replays_;
};

}  // namespace fabscope::plugin
