// MPI, which only starts the ranks and carries their small messages. No workload byte goes here.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace fabscope {

class World {
 public:
  /// Thrown on every rank once one of them has printed the cause.
  struct Stop {
    int status;
  };

  enum class Tag : int { clock, connection, communicator, note, heartbeat };

  struct Letter {
    int from;
    std::vector<std::byte> bytes;
  };

  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(hosts_.size()); }
  /// Each rank's host, numbered from 0.
  [[nodiscard]] const std::vector<int>& hosts() const { return hosts_; }
  /// The ranks on our host, and our place among them.
  [[nodiscard]] const std::vector<int>& local_ranks() const { return local_ranks_; }
  [[nodiscard]] int local_index() const;

  /// From now on, a call that has waited this long for other ranks throws std::runtime_error. Only
  /// `abort` may follow that.
  void set_timeout(std::chrono::duration<double> timeout) { timeout_ = timeout; }

  // All ranks call these together.
  /// Runs `step`. If it throws anywhere, the lowest such rank prints why and all throw Stop.
  void together(const std::function<void()>& step) const;
  /// Everyone's text, by rank.
  [[nodiscard]] std::vector<std::string> gather(const std::string& text) const;
  [[nodiscard]] std::int64_t sum(std::int64_t value) const;
  /// Rank 0's value.
  template <typename T>
  [[nodiscard]] T broadcast(T value) const {
    broadcast_bytes(std::as_writable_bytes(std::span{&value, 1}));
    return value;
  }
  void begin_barrier();
  bool barrier_passed();

  /// Returns at once. Letters between two ranks with one tag keep their order.
  void post(int to, Tag tag, std::span<const std::byte> bytes);
  /// Waits until every letter posted has been taken, or those with one tag.
  void flush(std::optional<Tag> tag = std::nullopt);
  /// The next letter, from anyone unless `from` is given.
  std::optional<Letter> take(Tag tag, std::optional<int> from = std::nullopt);
  Letter await(Tag tag, int from);

  /// Ends the whole job.
  [[noreturn]] static void abort(int status);
  /// Returns a program's exit status. A rank that fails alone ends them all, since they may be
  /// waiting for it.
  int run(const std::function<int()>& program) const;
  /// Tells the user why the job fails, and also the launcher if it `reads_answers`.
  static void report_failure(const std::string& reason);
  static inline bool reads_answers = false;

 private:
  struct Requests;

  void broadcast_bytes(std::span<std::byte> bytes) const;
  void wait_until(const std::function<bool()>& is_done) const;
  /// `start` begins a call with the request that it is given.
  template <typename Start>
  void complete(const Start& start) const;

  std::optional<std::chrono::duration<double>> timeout_;
  int rank_ = 0;
  std::vector<int> hosts_;
  std::vector<int> local_ranks_;
  std::unique_ptr<Requests> requests_;
};

/// Throws InputError if the launcher, or `expected`, counts other ranks than MPI does.
void require_same_world(const World& world, std::optional<int> expected);

}  // namespace fabscope
