#pragma once

#include "analysis/diagnosis/hangs.h"
#include "analysis/diagnosis/matched_transfers.h"
#include "analysis/diagnosis/picked.h"
#include "analysis/diagnosis/stoppage.h"

namespace fabscope {

/// Accounts for the gap and finds its causes, a rank at a time.
class Diagnoser {
 public:
  Diagnoser(const Survey& survey, const DiagnosisLimits& limits)
      : survey_{survey},
        limits_{limits},
        places_{survey.network},
        matches_{clocks_, limits.transfers} {}

  /// Call for every rank before `add_rank`.
  void survey(int rank, const trace::RankTrace& trace);
  /// Call once, after the survey.
  void choose_scope() { scope_ = matches_.choose_scope(); }
  /// What `add_rank` needs of that rank's single transfers.
  [[nodiscard]] causes::Wants wants(int rank) const {
    return {scope_, clocks_.shift_ns(rank), !is_complete_};
  }
  /// `picked` is null if they could not be read.
  void add_rank(int rank, const trace::RankTrace& trace, const causes::Picked* picked);
  /// The report has everything else by now. Both pointers may be null.
  [[nodiscard]] Diagnosis finish(const Report& report, const Scenario* scenario,
                                 const Switches& switches, const SwitchTelemetry* telemetry);
  /// Then: takes out of the report the times that a wrong clock has spoilt, and warns of it.
  void distrust_clocks(Report& report) const;
  /// Notes it in the report if only some connections were examined.
  void note_scope(Report& report) const;

 private:
  void assume_rate();
  [[nodiscard]] std::vector<Finding> find_stops(const Report& report,
                                                const causes::Graph& graph) const;
  void diagnose(std::size_t index, const Report& report, const causes::Graph& graph,
                Diagnosis& diagnosis) const;

  const Survey& survey_;
  DiagnosisLimits limits_;
  bool is_complete_ = true;
  causes::Scope scope_;
  causes::Places places_;
  causes::Clocks clocks_;
  causes::MatchedTransfers matches_;
  causes::Stoppage stoppage_;
  std::vector<spool::Status> statuses_;  ///< Of a traced job.
  bool is_imported_ = false;
  std::optional<causes::Timeline> timeline_;
};

/// Once the report has its predictions.
void find_unexplained(Report& report);

}  // namespace fabscope
