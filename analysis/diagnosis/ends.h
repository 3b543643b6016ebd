// Picks the sends and receives of one trace that the diagnosis examines.
#pragma once

#include <array>
#include <memory>
#include <unordered_map>

#include "analysis/diagnosis/load.h"
#include "analysis/trace/rank_trace.h"

namespace fabscope::causes {

/// The times of a run whose single transfers are examined: evenly spaced windows, or all of it.
class Windows {
 public:
  static constexpr std::int64_t count = 8;

  Windows() = default;
  Windows(std::int64_t start_ns, std::int64_t end_ns, double share);

  /// Keeps the middle of each. Returns false if there are none.
  bool narrow(double share);
  void begin_no_sooner(std::int64_t time_ns) { first_ns_ = std::max(first_ns_, time_ns); }
  void end_no_later(std::int64_t time_ns) { last_ns_ = std::min(last_ns_, time_ns); }
  [[nodiscard]] bool is_everything() const {
    return period_ns_ == 0 && first_ns_ == 0 && last_ns_ == open_end_ns;
  }
  /// The first part of an interval that lies in a window. It ends before it starts if none does.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> clip(std::int64_t from_ns,
                                                           std::int64_t to_ns) const;
  [[nodiscard]] bool touch(std::int64_t from_ns, std::int64_t to_ns) const {
    const auto [first_ns, last_ns] = clip(from_ns, to_ns);
    return first_ns <= last_ns || is_everything();
  }
  [[nodiscard]] bool hold(std::int64_t time_ns) const {
    return covered_ns(time_ns, time_ns + 1) > 0;
  }
  /// How much of an interval lies in them.
  [[nodiscard]] std::int64_t covered_ns(std::int64_t from_ns, std::int64_t to_ns) const;

 private:
  std::int64_t origin_ns_ = 0, period_ns_ = 0, width_ns_ = 0, first_ns_ = 0, last_ns_ = open_end_ns;
};

/// What is examined of a run.
struct Scope {
  Windows windows;
  double connections = 1;  ///< The share of them. The rest count only as load on their ports.
};

/// The same at both ends of a transfer.
struct Identity {
  std::uint64_t pair;
  std::int32_t tag;
  std::int64_t sequence;

  auto operator<=>(const Identity&) const = default;
};

/// A send or a receive, on the common clock.
struct EndTimes {
  std::uint64_t pair;
  std::int64_t sequence;
  std::int64_t ready_ns, posted_ns, completed_ns;
  std::int64_t done_ns;      ///< The arrival, or the acknowledgement, as well as it is known.
  std::int64_t previous_ns;  ///< The same of the transfer before it on the connection.
  std::int64_t from_ns;      ///< It is examined if a window lies between this and `done_ns`.
  std::int32_t tag, peer;
  std::uint32_t bytes;
  bool stamped, nic_stamped;

  [[nodiscard]] Identity identity() const { return {pair, tag, sequence}; }
};

struct PickedEnd {
  EndTimes times;
  std::int64_t operation;  ///< `unknown` unless it is the rank's own.
  std::int32_t connection;
  bool sends;
};

/// What one queue pair brought of a receive.
struct Share {
  std::uint64_t pair;
  std::int64_t sequence, done_ns, previous_ns;
  std::int32_t tag, number;
  std::uint32_t bytes;

  [[nodiscard]] Identity identity() const { return {pair, tag, sequence}; }
};

/// What a port carried for the connections that are not examined.
struct OtherLoad {
  std::int32_t connection;  ///< One of them, which gives the port and the direction.
  Load::Stretch stretch;
};

struct PickedEnds {
  std::vector<PickedEnd> ends;
  std::vector<Share> shares;
  std::vector<OtherLoad> other_loads;
  std::vector<std::int64_t> first_ns;  ///< By connection: when its first transfer was done.

  void serialize(auto& archive) { archive(ends, shares, other_loads, first_ns); }
};

/// Takes rows whose connections are in the trace.
class EndPicker {
 public:
  /// `shift_ns` puts the rank's times on the common clock.
  EndPicker(int rank, const trace::RankTrace& trace, const Scope& scope, std::int64_t shift_ns);

  void add(const trace::TransferRow& row);
  void add(const trace::ShareRow& row);
  PickedEnds finish();

 private:
  /// Of the sends that queue on a connection, so many are kept beyond a window's end.
  static constexpr std::size_t depth = 32;

  struct Recent {
    std::array<std::int64_t, depth> done_ns{};
    std::size_t count = 0;
  };

  /// When a connection's transfers were done. It fills one cache line, as thousands take turns.
  struct alignas(64) History {
    std::int64_t first_ns = INT64_MAX, latest_ns = 0;
    std::unique_ptr<Recent> recent;  ///< Null unless the connection is examined.
    Load* other_load = nullptr;      ///< Null if it is.
    Load::Stretch run{};             ///< For it: one operation's latest transfers, back to back.
    std::int64_t operation = 0;

    void end_run(std::int64_t next_ns) {
      if (run.bytes > 0) other_load->add({run.from_ns, run.to_ns}, run.bytes);
      run = {next_ns, next_ns, 0};
    }
  };

  template <typename Row>
  void add_share(const Row& row, std::int64_t done_ns);

  int rank_;
  const trace::RankTrace& trace_;
  Windows windows_;
  std::int64_t shift_ns_;
  std::vector<History> histories_;
  std::map<std::int32_t, Load> other_loads_;  ///< By the first connection that adds to it.
  std::unordered_map<std::uint64_t, std::int64_t> previous_on_qp_ns_;
  bool has_shares_ = false;
  PickedEnds picked_;
};

}  // namespace fabscope::causes
