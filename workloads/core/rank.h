// The one interface that workloads are written against. The NCCL backend, the host backend and the
// planner implement it, so every workload runs on GPUs, without them, on paper and in a simulation.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <span>

#include "workloads/core/operation.h"
#include "workloads/core/task.h"

namespace fabscope {

class Rank;

/// Only `measured` phases count in any figure.
enum class PhaseKind : std::uint8_t { measured, warmup, setup, check };

/// Operations enqueued while this is in scope belong to its phase, however late they run.
class [[nodiscard]] Phase {
 public:
  explicit Phase(Rank& rank) : rank_{rank} {}
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
  ~Phase();

 private:
  Rank& rank_;
};

/// Owns zeroed memory. Its operations must have finished before it goes.
class [[nodiscard]] Allocation {
 public:
  Allocation(Rank& rank, Buffer buffer) : rank_{&rank}, buffer_{buffer} {}
  Allocation(Allocation&& other) noexcept
      : rank_{std::exchange(other.rank_, nullptr)}, buffer_{other.buffer_} {}
  Allocation& operator=(Allocation&&) = delete;
  ~Allocation();

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

 private:
  Rank* rank_;
  Buffer buffer_;
};

struct Graph {
  int id;
  Stream stream;
};

/// A small message between workloads, such as a request's arrival. It travels over MPI, and is
/// not traffic.
struct Note {
  int from;
  std::vector<std::int64_t> values;
};

/// A fact for the analysis that no operation shows, such as whose token a step made.
struct Mark {
  std::string_view name;
  std::int64_t subject;
  std::int64_t value = 0;
  std::optional<Ticket> operation{};  ///< The one that times it,
  std::optional<Seconds> time{};      ///< or its time, on the clock of `Rank::now`.
};

/// Reasons to wake up; the first one to come true does it.
struct Wake {
  std::vector<Ticket> any_of;
  std::optional<Seconds> at;  ///< On the clock of `Rank::now`.
  bool on_note = false;
};

class Rank {
 public:
  /// What `co_await` takes.
  struct [[nodiscard]] Wait {
    [[nodiscard]] bool await_ready() const { return rank->is_runnable(); }
    void await_suspend(std::coroutine_handle<> caller) const { rank->suspended_ = caller; }
    void await_resume() const {}

    Rank* rank;
  };

  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  virtual ~Rank() = default;

  [[nodiscard]] Group world() const { return {0, static_cast<int>(hosts_.size()), id_}; }
  /// Each world rank's host, numbered from 0.
  [[nodiscard]] std::span<const int> hosts() const { return hosts_; }
  /// False in virtual time, where filling and checking would only cost time.
  [[nodiscard]] virtual bool has_data() const { return true; }
  /// True in a plan. A workload may then join messages, and leave out its warm-up.
  [[nodiscard]] virtual bool is_outline() const { return false; }
  /// In virtual time, what a collective would take by itself. An outline may compute for that long
  /// in its place.
  [[nodiscard]] virtual Seconds predicted_time(Group /*group*/, Collective /*kind*/,
                                               Bytes /*size*/) const {
    return Seconds{0};
  }
  /// Comparable between ranks, to within the clocks' error bound.
  [[nodiscard]] virtual Seconds now() const = 0;

  /// The packets that this rank's ports had lost or retransmitted at the last barrier, if they
  /// count them.
  [[nodiscard]] virtual std::optional<std::int64_t> losses() const { return std::nullopt; }
  /// The longest that a hypervisor has stopped one of this host's CPUs since the last call.
  virtual Seconds take_stolen_time() { return Seconds{0}; }

  /// All members, given as world ranks, ask for their groups in the same order, with nothing in
  /// flight. Asking again, as for a stream, gives the same one.
  Group group(const std::string& name, const std::vector<int>& members);
  Stream stream(const std::string& name);
  Allocation allocate(Bytes size);
  Phase phase(const std::string& name, std::int64_t iteration = 0,
              PhaseKind kind = PhaseKind::measured);

  // These enqueue, and return at once.
  Ticket compute(On on, Seconds duration);
  Ticket collective(Group group, On on, const CollectiveCall& call);
  Ticket exchange(Group group, On on, Exchange exchange);
  Ticket fill(On on, Buffer buffer, const Pattern& pattern);
  Ticket check(Stream stream, Ticket subject, Buffer buffer, const Pattern& pattern);
  Ticket upload(On on, const Upload& upload) { return submit({on, {}, upload}); }
  Ticket move_tokens(On on, const MoveTokens& move) { return submit({on, {}, move}); }

  /// `enqueue` runs on every launch, and must enqueue the same operations on the graph's stream
  /// each time. NCCL captures them the first time, and replays them. The launch before must have
  /// finished.
  Graph graph(Stream stream) { return {graphs_++, stream}; }
  virtual void launch(Graph /*graph*/, const std::function<void()>& enqueue) { enqueue(); }

  [[nodiscard]] bool test(Ticket ticket) const {
    return streams_[ticket.stream].last_finished >= ticket.operation;
  }
  Wait wait(Ticket ticket);
  Wait wait(Wake wake);
  Wait wait_for_all();
  /// Waits for all own operations and then for every rank. The measured phases between two
  /// barriers make a section, and JCT is the sum of the sections' times.
  Task barrier();

  virtual void post_note(int world_rank, std::vector<std::int64_t> values) = 0;
  std::optional<Note> take_note();

  /// Records a mark in the current phase.
  virtual void mark(const Mark& mark) = 0;

  /// Tells the user how far the run is.
  virtual void show_progress(const std::string& /*what*/, std::int64_t /*done*/,
                             std::int64_t /*total*/, const char* /*unit*/) {}

  // For whoever drives the rank.
  void start(Task task);
  [[nodiscard]] bool is_runnable() const { return !condition_ || condition_(); }
  /// Runs the workload as far as it can go, and throws what it throws.
  void resume();
  [[nodiscard]] bool has_ended() const { return task_->await_ready(); }

 protected:
  struct GroupMembers {
    std::string name;
    std::vector<int> ranks;  ///< Empty for the world.
    std::uint64_t key;       ///< The same on all members.

    [[nodiscard]] int world_rank(int index) const { return ranks.empty() ? index : ranks[index]; }
  };

  Rank(int id, std::span<const int> hosts);

  virtual void open_group(Group /*group*/) {}
  virtual void open_stream(Stream /*stream*/) {}
  virtual void open_allocation(int id, Bytes size) = 0;
  virtual void close_allocation(int id) noexcept = 0;
  virtual void begin_phase(const std::string& name, std::int64_t iteration, PhaseKind kind,
                           int section) = 0;
  virtual void end_phase() noexcept = 0;
  /// Returns the operation's id, which is higher than any before.
  virtual std::int64_t enqueue(Operation operation) = 0;
  virtual void enter_barrier() = 0;

  void on_finished(Ticket ticket) { streams_[ticket.stream].last_finished = ticket.operation; }
  void on_barrier_passed() { ++section_; }
  void on_note(Note note) { notes_.push_back(std::move(note)); }

  [[nodiscard]] const GroupMembers& members(Group group) const { return groups_[group.id]; }
  [[nodiscard]] const std::string& name_of(Stream stream) const { return streams_[stream.id].name; }
  /// When the workload wants to be woken, if nothing else happens.
  [[nodiscard]] std::optional<Seconds> alarm() const { return alarm_; }
  /// Destroys an unfinished workload. A subclass calls this while it can still free memory.
  void abandon() { task_.reset(); }

 private:
  friend class Phase;
  friend class Allocation;

  struct StreamState {
    std::string name;
    std::int64_t last_enqueued = -1;
    std::int64_t last_finished = -1;
  };

  Ticket submit(Operation operation);
  Wait until(std::function<bool()> condition, std::optional<Seconds> alarm = std::nullopt);

  int id_;
  std::span<const int> hosts_;
  std::deque<GroupMembers> groups_;
  std::map<std::uint64_t, Group> groups_by_key_;
  std::vector<StreamState> streams_;
  int allocations_ = 0;
  int graphs_ = 0;
  int section_ = 0;
  std::deque<Note> notes_;

  std::optional<Task> task_;
  std::coroutine_handle<> suspended_;
  std::function<bool()> condition_;
  std::optional<Seconds> alarm_;
};

}  // namespace fabscope
