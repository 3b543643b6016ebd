// A fabric workload's trials as the traces tell them, and the figures that are made from those.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>

#include "analysis/diagnosis/signals.h"
#include "analysis/report.h"
#include "workloads/fabric/schema.h"

namespace fabscope::fabric {

/// One of workloads/fabric/load.h's loads. Each list has an entry per repeat.
struct RecordedLoad {
  /// A flow's last arrival, or if it is paced and ahead, the end of its timetable.
  [[nodiscard]] std::int64_t last_ns() const;
  [[nodiscard]] BitRate goodput() const;
  /// From the sender's start to the arrival, or a repeat's collectives on their slowest ranks.
  [[nodiscard]] std::vector<Seconds> times() const;
  /// From the end of the iteration before, so that no stall falls between two.
  [[nodiscard]] std::vector<Seconds> iteration_times() const;
  /// Seconds until that iteration's end.
  [[nodiscard]] double since_start(std::size_t iteration) const {
    return from_ns(end_ns[iteration] - start_ns.front()).count();
  }

  std::string label;
  Bytes size{0};
  std::optional<BitRate> offered;
  int from = -1, to = -1;
  int ranks = 0;  ///< Of a collective.
  std::uint64_t bytes = 0;
  /// The first member's start, and the last one's end. For a ping-pong, the ping's.
  std::vector<std::int64_t> start_ns, end_ns;
  std::vector<Seconds> round_trips;
  /// A flow's NICs at the sender and at the receiver, with their rates. None inside a host.
  std::array<std::map<int, BitRate>, 2> nics{};
  /// For each member of a ping-pong, the NIC's stamps of its sends and of its receives, or
  /// `unknown`.
  std::array<std::vector<std::int64_t>, 2> acknowledged_ns{}, arrived_ns{};
  /// Of each member's stamps on its host's clock.
  std::array<std::int64_t, 2> stamp_error_ns{};
  std::map<std::string, std::vector<Seconds>> collectives;
};

/// What a soak watches in each rank, by interval.
struct Watch {
  struct Gauge {
    double rise = 0;      ///< After the first quarter, in the rank where it is most.
    double per_hour = 0;  ///< The same, of a least-squares line.
    std::vector<double> maximum{};
  };

  void add_rank(const trace::RankTrace& trace, std::int64_t start_ns, std::int64_t end_ns,
                Seconds interval);

  std::map<std::string, Gauge> gauges;
  std::vector<double> pauses;        ///< Frames per second, on the port that has most.
  std::vector<double> paused_share;  ///< Of the time, likewise.
};

struct RecordedTrial {
  [[nodiscard]] std::vector<const RecordedLoad*> labelled(std::string_view label) const;

  std::string phase;
  std::map<std::int64_t, RecordedLoad> loads;
  causes::Signals counters;  ///< Over all ports.
  std::set<std::string> counter_names;
  std::optional<bool> sustained;
  Watch watch;
};

struct Context {
  const nlohmann::json& settings;
  const Report& report;
  std::span<const RecordedTrial> trials;
};

using Results = std::vector<Section>;

Results flow_results(const Context& context);
Results all_pairs_results(const Context& context);
Results burst_results(const Context& context);
Results search_results(const Context& context);
Results convergence_results(const Context& context);
Results latency_results(const Context& context);
Results tenant_results(const Context& context);
Results failover_results(const Context& context);
Results soak_results(const Context& context);

// figures.cpp has what several of those use.
Section begin_result(const Context& context, const RecordedTrial& trial, Bytes size);
/// Lost packets, pause frames and ECN marks, where the ports count them.
void add_counters(Section& result, const RecordedTrial& trial);
/// P50 and P99 as `KEY_p50_s` and so on; with `in_full`, from the least to the most.
void add_times(Section& result, const std::string& key, const std::string& label,
               std::vector<Seconds> times, bool in_full = false);
std::optional<double> quotient(std::optional<double> dividend, std::optional<double> divisor);
/// Of the least-squares line. Empty unless x varies.
std::optional<double> slope(std::span<const double> x, std::span<const double> y);

}  // namespace fabscope::fabric
