#pragma once

#include "emulator/loaded_plugin.h"
#include "emulator/rank_faults.h"
#include "emulator/stolen_time.h"
#include "emulator/watchdog.h"
#include "emulator/world.h"
#include "workloads/core/cluster.h"
#include "workloads/core/rank.h"

namespace fabscope {

struct RankSetup {
  World& world;
  const Cluster& cluster;
  LoadedPlugin& plugin;
  std::int64_t clock_offset_ns;  ///< To rank 0's clock.
  std::optional<Seconds> timeout;
  RankFaults& faults;
  bool timeout_is_of_all_ranks = false;
  bool needs_only_means = false;
};

/// What both backends share: recording, barriers and notes over MPI, and the loop that drives a
/// workload. All of it runs on one thread.
class EmulatedRank : public Rank {
 public:
  /// Runs a workload to its end. Throws what it or the backend throws.
  void run(Task workload);

  /// Elements that this rank's checks found wrong.
  [[nodiscard]] std::int64_t wrong() const { return wrong_; }

  [[nodiscard]] Seconds now() const final;
  [[nodiscard]] std::optional<std::int64_t> losses() const final;
  Seconds take_stolen_time() final;
  void post_note(int world_rank, std::vector<std::int64_t> values) final;
  void mark(const Mark& mark) final;
  void show_progress(const std::string& what, std::int64_t done, std::int64_t total,
                     const char* unit) final;

 protected:
  explicit EmulatedRank(const RankSetup& setup);

  /// Takes an operation. Profiler events that this raises belong to it.
  virtual void accept(Ticket ticket, Operation operation) = 0;
  /// Moves operations on without waiting, and returns whether anything happened.
  virtual bool progress() = 0;
  /// Until when nothing needs this thread; empty if it must keep polling.
  [[nodiscard]] virtual std::optional<std::int64_t> quiet_until_ns() const = 0;

  /// At the job's end: lets go of other ranks' memory, which they are about to free.
  virtual void disconnect() {}

  void enter_barrier() override;

  /// Times are on this host's clock.
  void finish(Ticket ticket, std::int64_t start_ns, std::int64_t end_ns,
              std::optional<std::int64_t> wrong = std::nullopt);

  World& mpi_;
  LoadedPlugin& plugin_;
  RankFaults& faults_;

 private:
  void begin_phase(const std::string& name, std::int64_t iteration, PhaseKind kind,
                   int section) final;
  void end_phase() noexcept final;
  std::int64_t enqueue(Operation operation) final;

  void hang_before(const Operation& operation);
  void follow_other_ranks(std::int64_t now_ns);
  bool poll_mpi(std::int64_t now_ns, bool is_idle);
  void rest(std::int64_t now_ns) const;

  std::int64_t clock_offset_ns_;
  std::optional<Seconds> timeout_;
  std::optional<Heartbeat> heartbeat_;
  std::optional<Watchdog> watchdog_;
  std::int64_t longest_compute_ns_ = 0;
  std::int64_t job_at_work_ns_ = 0;  ///< When any rank was last known to be, with a heartbeat.
  std::int64_t wrong_ = 0;
  std::int64_t unfinished_ = 0;
  bool in_barrier_ = false;
  bool has_read_counters_ = false;
  std::int64_t last_finish_ns_ = 0;
  std::int64_t last_mail_ns_ = 0;
  std::int64_t last_shown_ns_ = 0;
  StolenTime stolen_ = StolenTime::now();
};

}  // namespace fabscope
