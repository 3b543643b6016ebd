// All that outlasts a spool's detail. The recorder adds each segment to it before that is given up,
// and sealing adds the rest in the same way, so the totals are the same whichever did.
#pragma once

#include "plugin/record/calls.h"
#include "plugin/record/sums.h"
#include "plugin/record/windows.h"

namespace fabscope::spool {

class Summary {
 public:
  /// How many calls a member has made.
  struct Count {
    std::uint64_t communicator;
    std::int32_t member, ranks;
    Name group;
    std::int32_t peer;  ///< `unknown` for the collectives, which count as sent.
    std::int64_t sent = 0, received = 0;
  };

  /// As the spool's `summary` file has it, if there is one. Throws if that is damaged.
  static Summary of(const std::filesystem::path& spool);
  /// Replaces that file, or returns false.
  [[nodiscard]] bool save(const std::filesystem::path& spool) const;

  /// Of any kind. It needs the names and attributes of the `events` file first, also after `of`.
  /// Transfers count in the windows, and the caller adds them to `sums`.
  void add(const BlockHeader& block, std::span<const char> payload);
  void add(const Event& event);
  void add(const Transfer& transfer);
  /// Returns the Unix times that it has met since the last call.
  TimeSpan end_segment(std::size_t max_bytes);

  [[nodiscard]] const Windows& windows() const { return windows_; }
  [[nodiscard]] const Calls& calls() const { return calls_; }
  [[nodiscard]] std::vector<Count> counts() const { return values_of(counts_); }
  [[nodiscard]] std::map<std::int64_t, PhaseBegin> open_phases() const;

  std::uint64_t segments = 0;  ///< It holds those below this.
  std::uint64_t events = 0;
  std::int64_t operations = 0;
  Sums sums;  ///< Without operations.

 private:
  struct KnownPhase {
    std::int64_t id;
    PhaseBegin begin;
    std::int64_t is_open;
  };
  struct LastValue {
    std::uint64_t device, name, value;
  };
  /// The calls that one kernel launch carries share its time by their bytes.
  struct Launch {
    struct Part {
      std::uint32_t series;
      std::int64_t count, bytes;
    };
    std::int64_t batch = unknown, seen_ns = 0, time_ns = 0, busy_ns = 0;
    bool sets_up = false;
    std::vector<Part> parts{};
  };
  /// Of the launch that is being entered.
  struct Messages {
    std::uint64_t communicator = 0;
    std::int64_t batch = unknown, sent = 0, received = 0;
  };
  struct Flow {
    const Window* window = nullptr;
    WindowTotal* total = nullptr;
  };

  void enter(Calls::Open& call, const Calls::News& news);
  void end(const Calls::Open& call, const Calls::End& end, bool is_message);
  void end_launch();
  void add_counters(std::uint64_t device, std::span<const char> payload);
  Window& window_at(std::int64_t local_ns);
  WindowTotal& total_of(const Series& series, std::int64_t local_ns);

  std::int64_t clock_zero_unix_ns_ = 0;
  Windows windows_;
  Calls calls_;
  std::map<std::tuple<std::uint64_t, std::int32_t, std::int32_t>, Count> counts_;
  std::map<std::int64_t, KnownPhase> phases_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, LastValue> counters_;
  std::vector<std::int64_t> last_completed_ns_;  ///< By connection.
  std::vector<std::uint8_t> has_ended_;          ///< By series.
  Messages messages_;

  Launch launch_;
  Window* recent_ = nullptr;
  std::vector<Flow> flows_;  ///< By connection.
  TimeSpan met_;
};

}  // namespace fabscope::spool
