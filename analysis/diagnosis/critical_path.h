#pragma once

#include <functional>

#include "analysis/diagnosis/matched_transfers.h"

namespace fabscope::causes {

/// A phase as it would have gone with some of its delays taken out. What a delay cost is how much
/// shorter the critical path is without it, so one that the job had slack for costs nothing.
class CriticalPathModel {
 public:
  /// `bound` is the fabric bound of the steps that the phase holds. In a phase that is not closed,
  /// a delay costs what it cost the rank that had most of it.
  CriticalPathModel(const Phase& phase, const Places& places, const MatchedTransfers& matches,
                    std::optional<Seconds> bound);

  /// A copy for flows that send for a set time. One that is held up sends less and ends no later,
  /// so there a delay costs what it cost the flow that had most of it.
  [[nodiscard]] CriticalPathModel for_timed_flows() const;

  /// By step, in nanoseconds.
  using Times = std::vector<double>;

  /// Takes out of each step its claim, or what it took beyond its ideal if that is less. Returns
  /// what that gains.
  Seconds shorten(const Times& gaps, const Times& works);
  /// What it would.
  [[nodiscard]] Seconds gain(const Times& gaps, const Times& works) const;
  /// Gives it the time in which most of these claims lie.
  void date(Finding& finding, const Times& gaps, const Times& works) const;

  enum class Spread { maximum, sum };
  /// What matched transfers claim of the steps that they held up: their own two, or all of a
  /// collective. Steps whose transfers were not examined are taken to be like those that were.
  [[nodiscard]] Times claims(const std::vector<MatchedTransfer>& matches, Spread spread,
                             const std::function<double(const MatchedTransfer&)>& claim_of) const;

  [[nodiscard]] Seconds length() const { return Seconds{length_ns_ / 1e9}; }
  [[nodiscard]] double gap_ns(std::size_t step) const { return gaps_[step]; }
  [[nodiscard]] double ideal_ns(std::size_t step) const { return ideals_[step]; }
  /// By how much the lab's burst makes that shorter than the step's bytes at line rate.
  [[nodiscard]] double burst_ns(std::size_t step) const { return bursts_[step]; }
  [[nodiscard]] double excess_ns(std::size_t step) const {
    return std::max(works_[step] - ideals_[step], 0.0);
  }
  /// What headers, and the flags of NCCL's protocols, add to a run that is otherwise perfect.
  [[nodiscard]] std::optional<Seconds> header_overhead() const { return header_overhead_; }

 private:
  [[nodiscard]] Times ideal_times(const Places& places, bool with_headers) const;
  [[nodiscard]] double length_ns(const Times& gaps, const Times& works) const;
  [[nodiscard]] double critical_path_ns(const Times& gaps, const Times& works) const;
  [[nodiscard]] double saved_by_flows_ns(const Times& gaps, const Times& works) const;
  [[nodiscard]] std::pair<Times, Times> without(const Times& gaps, const Times& works) const;
  void spread_to_unexamined(Times& claims) const;

  const Phase& phase_;
  const Places& places_;
  const MatchedTransfers& matches_;
  Times gaps_, works_, ideals_, bursts_;
  double length_ns_;
  double min_ns_ = 0;  ///< What a perfect run would take.
  bool has_timed_flows_ = false;
  std::optional<Seconds> header_overhead_;
};

}  // namespace fabscope::causes
