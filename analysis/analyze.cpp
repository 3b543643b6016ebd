#include "analysis/analyze.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "analysis/diagnosis/diagnoser.h"
#include "analysis/jobs/job_sums.h"
#include "analysis/metrics/caveats.h"
#include "analysis/metrics/port_health.h"
#include "analysis/metrics/requirements.h"
#include "analysis/metrics/sections.h"
#include "analysis/metrics/traced_rows.h"
#include "analysis/metrics/traffic_sums.h"
#include "analysis/metrics/transfer_times.h"
#include "analysis/switches/line_up.h"
#include "analysis/trace/seal.h"
#include "workloads/input_error.h"

namespace fabscope {
namespace {

using trace::RankTrace;

std::string name_ranks(const std::vector<int>& ranks) {
  constexpr std::size_t most = 8;
  const std::span<const int> shown = std::span{ranks}.first(std::min(most, ranks.size()));
  return fmt::format("rank{} {}{}", ranks.size() > 1 ? "s" : "", fmt::join(shown, ", "),
                     ranks.size() > most ? fmt::format(" and {} more", ranks.size() - most) : "");
}

class Analysis {
 public:
  explicit Analysis(const TraceSource& source) : source_{source} {
    report_.planned = source.planned;
    report_.warnings = source.problems;
  }

  Report run() {
    for (const int rank : source_.ranks) {
      if (const auto trace = load(rank, false)) survey(rank, *trace);
    }
    if (!first_) {
      throw InputError{
          fmt::format("no trace can be analyzed. {}", fmt::join(report_.warnings, " "))};
    }
    survey_.network.finish();
    report_.traced = first_->attributes.contains("pid") && first_->text("workloads").empty();

    Sections sections{survey_};
    PortHealths ports;
    SwitchLineUp switches{source_.switch_counters};
    TransferTimes transfers;
    TracedRows traced{survey_};
    TrafficSums traffic;
    JobSums jobs{survey_, first_->text("workloads")};
    std::erase_if(present_, [&](int rank) {
      const auto trace = load(rank, true);
      if (!trace) return true;
      sections.add_rank(rank, *trace);
      if (report_.traced) traced.add_rank(rank, *trace);
      traffic.add_rank(rank, *trace, survey_);
      jobs.add_rank(rank, *trace);
      ports.add_rank(rank, *trace);
      switches.add_rank(*trace);
      time_transfers(transfers, *trace);
      if (!source_.planned) diagnoser_.add_rank(rank, *trace, report_.traced);
      return false;
    });
    report_.setup = setup_.finish(*first_, survey_.network);
    if (const std::string text = first_->text("workloads"); !text.empty()) report_.workloads = text;
    const bool all_ranks = judge_completeness();
    report_.unattributed_bytes = survey_.unattributed_bytes;
    const bool bytes_known =
        report_.lost_records == 0 && survey_.unattributed_bytes == 0 && !survey_.lacks_transfers;
    sections.finish({.timed = !source_.planned, .all_ranks = all_ranks, .bytes_known = bytes_known},
                    report_);
    if (report_.traced) report_.collectives = traced.finish(bytes_known);
    if (bytes_known) report_.traffic = traffic.finish(report_.setup.ranks);
    jobs.finish(sections, report_);
    report_.ports = ports.finish(sections.durations());
    switches.finish(report_);
    transfers.finish(report_);
    report_.diagnosis = diagnoser_.finish(report_);
    diagnoser_.distrust_clocks(report_);
    add_caveats(report_, {survey_, setup_, *first_, sections.has_overlap()});
    return std::move(report_);
  }

 private:
  std::optional<RankTrace> load(int rank, bool with_operations) {
    try {
      RankTrace trace = source_.load(rank, with_operations);
      if (trace.integer("rank") != rank) {
        throw std::runtime_error{fmt::format("{} holds rank {}. Give it back its own name.",
                                             trace::rank_file_name(rank), trace.integer("rank"))};
      }
      if (first_ && trace.text("run") != first_->text("run")) {
        throw std::runtime_error{fmt::format("{} is from another run than {}. Keep runs apart.",
                                             trace::rank_file_name(rank),
                                             trace::rank_file_name(first_rank()))};
      }
      return trace;
    } catch (const std::runtime_error& error) {
      note_damage(error);
      return std::nullopt;
    }
  }

  [[nodiscard]] int first_rank() const { return static_cast<int>(first_->integer("rank")); }

  void survey(int rank, const RankTrace& trace) {
    if (!first_) first_ = RankTrace{.attributes = trace.attributes};
    present_.push_back(rank);
    report_.running |= trace.attributes.contains("as_of_ns");
    report_.sample = std::max(report_.sample, trace.integer("sample"));
    survey_.add_rank(rank, trace);
    diagnoser_.survey(rank, trace);
    if (!trace.integer("complete")) unfinished_.push_back(rank);
    report_.lost_records += trace.integer("lost_records");
    report_.capped_transfers += trace.integer("capped_transfers");
    setup_.add_rank(rank, trace);
    if (const auto unmet = unmet_requirement(trace);
        unmet && !std::exchange(report_.misses_requirement, true)) {
      report_.warnings.push_back(*unmet);
    }
  }

  /// The rest of a trace stays good if its single transfers are damaged.
  void time_transfers(TransferTimes& times, const RankTrace& trace) {
    try {
      times.add_rank(trace);
    } catch (const std::runtime_error& error) {
      note_damage(error);
    }
  }

  void note_damage(const std::runtime_error& error) {
    report_.warnings.emplace_back(error.what());
    report_.has_bad_files = true;
  }

  /// Returns whether every rank's trace is there.
  bool judge_completeness() {
    std::vector<int> missing;
    for (int rank = 0; rank < report_.setup.ranks; ++rank) {
      if (!std::ranges::binary_search(present_, rank)) missing.push_back(rank);
    }
    report_.complete = missing.empty() && unfinished_.empty();
    auto& warnings = report_.warnings;
    if (!missing.empty()) {
      warnings.insert(warnings.begin(),
                      fmt::format("INCOMPLETE: there is no trace of {}, so the figures cover only "
                                  "the others. If the hosts share no folder, copy theirs here.",
                                  name_ranks(missing)));
    }
    if (report_.running) {
      warnings.insert(warnings.begin(),
                      "INCOMPLETE: the job is still running. This is what it has finished so far.");
    } else if (!unfinished_.empty()) {
      warnings.insert(warnings.begin(),
                      fmt::format("INCOMPLETE: the trace of {} stops before the end of the job. "
                                  "Only iterations that every rank finished are counted.",
                                  name_ranks(unfinished_)));
    }
    return missing.empty();
  }

  const TraceSource& source_;
  Report report_;
  Survey survey_;
  Diagnoser diagnoser_{survey_, source_.diagnosis_limits};
  SetupSums setup_;
  std::optional<RankTrace> first_;  ///< Its attributes alone.
  std::vector<int> present_;
  std::vector<int> unfinished_;
};

}  // namespace

Report analyze(const TraceSource& source) { return Analysis{source}.run(); }

Report analyze_folder(const std::filesystem::path& folder, std::optional<BitRate> line_rate,
                      const std::filesystem::path& scratch,
                      const SwitchTelemetry* switch_counters) {
  if (!trace::holds_run(folder)) {
    throw InputError{fmt::format("{} {}. Give the --out folder of a run.", folder.string(),
                                 std::filesystem::is_directory(folder)
                                     ? "holds no trace (rank-NNNNN.h5)"
                                 : std::filesystem::exists(folder) ? "is not a folder"
                                                                   : "does not exist")};
  }
  TraceSource source{.problems = trace::seal_all(folder, trace::Spools::that_have_ended, scratch)};
  source.switch_counters = switch_counters;
  auto files = trace::find_rank_files(folder);
  if (!scratch.empty()) files.merge(trace::find_rank_files(scratch));
  for (const auto& entry : files) source.ranks.push_back(entry.first);
  source.load = [&](int rank, bool with_operations) {
    RankTrace trace = trace::read_rank_trace(files.at(rank), with_operations);
    if (line_rate) {
      trace.attributes["line_rate_bits_per_s"] = line_rate->bits_per_s;
      trace.attributes["line_rate_source"] = "flag";
    }
    return trace;
  };
  return analyze(source);
}

}  // namespace fabscope
