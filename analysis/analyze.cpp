#include "analysis/analyze.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "analysis/analyzers/common/caveats.h"
#include "analysis/analyzers/common/group_shapes.h"
#include "analysis/analyzers/common/phase_times.h"
#include "analysis/analyzers/common/port_health.h"
#include "analysis/analyzers/common/traced_rows.h"
#include "analysis/analyzers/common/traffic_sums.h"
#include "analysis/analyzers/common/transfer_times.h"
#include "analysis/analyzers/registry.h"
#include "analysis/diagnosis/diagnoser.h"
#include "analysis/importers/switches/line_up.h"
#include "analysis/importers/switches/telemetry.h"
#include "analysis/predictions/predictions.h"
#include "analysis/reading/one_run.h"
#include "analysis/reading/remote.h"
#include "analysis/render/format.h"
#include "analysis/trace/run_folder.h"
#include "analysis/trace/seal.h"
#include "analysis/windows/whole_run.h"
#include "analysis/windows/window_sums.h"
#include "workloads/input/input_error.h"

namespace fabscope {
namespace {

using reading::Reading;
using trace::RankTrace;

/// Of files or ranks that a warning lists.
constexpr std::size_t max_named = 8;

std::string name_ranks(const std::vector<int>& ranks) {
  std::vector<std::string> names(ranks.size());
  std::ranges::transform(ranks, names.begin(), [](int rank) { return std::to_string(rank); });
  return (ranks.size() > 1 ? "ranks " : "rank ") + some_of(names, max_named);
}

class Analysis {
 public:
  /// Of the detail in `cut`. Its tables are of the `windows` instead, unless those are empty.
  Analysis(const TraceSource& source, const reading::ReadRanks& read,
           std::optional<trace::Cut> cut = {}, TimeSpan windows = {})
      : source_{source}, read_{read}, cut_{cut}, windows_{windows} {
    report_.warnings = source.problems;
  }

  /// Takes the traces of `run`, or else of the first one's. Returns the run that should have been
  /// taken, if that is another.
  std::optional<std::string> survey(std::optional<std::string> run, bool with_operations = false) {
    reading::Runs runs;
    read_(
        source_.ranks,
        [&](int rank) {
          return reading::Request{rank, with_operations, {{.connections = 0}}, {}, cut_, !cut_};
        },
        [&](int rank, Reading& reading) {
          if (!reading.has_trace) return note_damage(rank, reading);
          runs.add(rank, reading.trace);
          if (!run) run = reading.trace.text("run");
          if (reading.trace.text("run") != run) return;
          overview.add_rank(rank, reading.trace, std::move(reading.overview));
          survey(rank, reading.trace);
        });
    if (run && runs.main_run() != run) return runs.main_run();
    name_strangers(runs);
    return std::nullopt;
  }

  /// After the survey. Throws InputError if it has found no trace.
  const RankTrace& first() {
    if (first_) return *first_;
    name_other_damage();
    throw InputError{fmt::format("no trace can be analyzed. {}", fmt::join(report_.warnings, " "))};
  }

  Report measure() {
    report_.run = survey_.run = RunInfo::of(first());
    diagnoser_.choose_scope();
    survey_.network.finish();

    PhaseTimes times{survey_};
    PortHealths ports;
    const std::optional<SwitchTelemetry> own_counters = counters_in_folder();
    const SwitchTelemetry* telemetry =
        own_counters ? &*own_counters : source_.fabric.switch_counters;
    SwitchLineUp switches{telemetry};
    TransferTimes transfers;
    TracedRows traced{survey_};
    TrafficSums traffic;
    GroupShapes shapes;
    windows::WindowSums sums;
    Analyzers analyzers{survey_, first_->text("workloads")};
    const auto ask = [&](int rank) {
      return reading::Request{rank,  true,    diagnoser_.wants(rank), transfers.limits(), cut_,
                              false, windows_};
    };
    read_(std::exchange(present_, {}), ask, [&](int rank, const Reading& reading) {
      // The rest of a trace stays good if its single transfers are damaged.
      if (!reading.has_transfers) note_damage(rank, reading);
      if (!reading.has_trace) return;
      const RankTrace& trace = reading.trace;
      present_.push_back(rank);
      times.add_rank(rank, trace);
      if (report_.run.is_traced()) traced.add_rank(rank, trace);
      traffic.add_rank(rank, trace, survey_);
      analyzers.add_rank(rank, trace, reading.nic_stamps);
      ports.add_rank(rank, trace);
      switches.add_rank(trace);
      transfers.add_rank(trace, reading.one_way);
      if (!report_.run.is_measured()) return;
      shapes.add_rank(trace);
      if (!windows_.is_empty()) sums.add_rank(rank, trace);
      diagnoser_.add_rank(rank, trace, reading.has_transfers ? &reading.diagnosis : nullptr);
    });
    name_other_damage();
    report_.analyzed_ranks = present_;
    report_.setup = setup_.finish(*first_, survey_.network);
    if (const std::string text = first_->text("workloads"); !text.empty()) report_.workloads = text;
    const bool all_ranks = judge_completeness();
    report_.unattributed_bytes = survey_.unattributed_bytes;
    const bool bytes_known =
        report_.lost_records == 0 && survey_.unattributed_bytes == 0 && !survey_.lacks_transfers;
    times.finish(
        {.timed = report_.run.is_measured(), .all_ranks = all_ranks, .bytes_known = bytes_known},
        report_);
    if (report_.run.is_traced()) report_.collectives = traced.finish(bytes_known);
    if (bytes_known) report_.traffic = traffic.finish(report_.setup.ranks);
    analyzers.finish(times, report_);
    report_.ports = ports.finish(times.durations());
    // Only the counters that were asked for are shown.
    Report unshown;
    Report& with_counters = own_counters ? unshown : report_;
    switches.finish(with_counters);
    transfers.finish(report_);
    diagnose(with_counters.switches, telemetry);
    report_.coverage.is_from_windows = !windows_.is_empty();
    add_caveats(report_, {survey_, setup_, *first_, times.has_overlap()});
    diagnoser_.note_scope(report_);
    if (report_.run.is_measured()) {
      shapes.finish(report_);
      if (!windows_.is_empty()) sums.finish(report_);
      add_predictions(report_, hardware_of(report_.setup));
    }
    return std::move(report_);
  }

  void diagnose(const Switches& switches, const SwitchTelemetry* telemetry) {
    const std::optional<Scenario> scenario = read_topology();
    report_.diagnosis =
        diagnoser_.finish(report_, scenario ? &*scenario : nullptr, switches, telemetry);
    diagnoser_.distrust_clocks(report_);
  }

  windows::Overview overview;

 private:
  /// A file that the folder has, and that cannot be read, costs only what it would have told.
  template <typename Read>
  auto read_from_folder(const char* name, const Read& read)
      -> std::optional<decltype(read({}))> try {
    const std::filesystem::path& folder = source_.fabric.folder;
    if (folder.empty() || !std::filesystem::exists(folder / name)) return std::nullopt;
    return read(folder / name);
  } catch (const InputError& error) {
    report_.warnings.push_back(fmt::format("The diagnosis does without {}", error.what()));
    return std::nullopt;
  }

  std::optional<SwitchTelemetry> counters_in_folder() {
    if (source_.fabric.switch_counters) return std::nullopt;
    return read_from_folder(FabricFacts::counters_file, [](const std::filesystem::path& file) {
      return read_switch_telemetry({file.string()});
    });
  }

  std::optional<Scenario> read_topology() {
    const auto read = [&](const std::filesystem::path& file) { return scenario_of(report_, file); };
    // The user's comes first, unless only the folder's knows the paths.
    std::optional<Scenario> own = read_from_folder(FabricFacts::topology_file, read);
    if (!source_.fabric.topology) return own;
    Scenario given = read(*source_.fabric.topology);
    return given.paths || !own || !own->paths ? given : own;
  }

  void survey(int rank, const RankTrace& trace) {
    if (!first_)
      first_ = RankTrace{.attributes = trace.attributes,
                         .pool = trace.pool,
                         .phases = trace.phases,
                         .clock = trace.clock};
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

  void note_damage(int rank, const Reading& reading) {
    if (damaged_.size() < max_named) report_.warnings.push_back(reading.damage);
    damaged_.push_back(rank);
    report_.has_bad_files = true;
  }

  void name_other_damage() {
    if (damaged_.size() <= max_named) return;
    report_.warnings.push_back(
        fmt::format("Nor can all of the trace of {} be read.",
                    name_ranks({damaged_.begin() + max_named, damaged_.end()})));
  }

  void name_strangers(const reading::Runs& runs) {
    if (const std::vector<int> strangers = runs.strangers(); !strangers.empty()) {
      report_.warnings.push_back(fmt::format(
          "The trace of {} is from another run than that of {}, and is left out. Keep runs apart.",
          name_ranks(strangers), name_ranks(present_)));
      report_.has_bad_files = true;
    }
    if (const auto ranks = runs.out_of_step()) {
      report_.warnings.push_back(fmt::format(
          "Rank {} began to record after rank {}'s last transfer, so their traces may be of two "
          "runs. If so, the figures mix them: keep runs apart.",
          ranks->first, ranks->second));
    }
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
      warnings.insert(
          warnings.begin(),
          fmt::format(
              "INCOMPLETE: there is no trace of {}{}, so the figures cover only "
              "the others.{}",
              name_ranks(missing), report_.has_bad_files ? " that can be used" : "",
              report_.has_bad_files ? "" : " If the hosts share no folder, copy theirs here."));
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
  const reading::ReadRanks& read_;
  std::optional<trace::Cut> cut_;
  TimeSpan windows_;
  Report report_;
  Survey survey_;
  Diagnoser diagnoser_{survey_, source_.diagnosis_limits};
  SetupSums setup_;
  std::optional<RankTrace> first_;  ///< Its attributes, phases and clock.
  std::vector<int> present_;
  std::vector<int> unfinished_;
  std::vector<int> damaged_;
};

/// A run that is too long for one look gets one at its newest detail, and one at each slowdown.
Report analyze_with(const TraceSource& source, const reading::ReadRanks& read,
                    const Stretch& stretch = {}) {
  // Without windows, only its operations tell how long a run lasted.
  std::optional<Analysis> whole{std::in_place, source, read};
  if (const auto run = whole->survey(std::nullopt, !stretch.is_all()))
    whole.emplace(source, read).survey(run, !stretch.is_all());
  const RankTrace first = whole->first();
  const windows::Overview overview = std::move(whole->overview);
  const bool is_traced = RunInfo::of(first).is_traced();
  const auto examine = [&](TimeSpan detail, TimeSpan windows = {}) {
    const trace::Cut cut = is_traced ? trace::Cut{detail} : trace::cut_by_iterations(first, detail);
    Analysis part{source, read, cut, windows};
    part.survey(first.text("run"));
    Report report = part.measure();
    report.coverage.detail = detail & overview.span;
    return report;
  };

  const TimeSpan all{0, open_end_ns};
  const TimeSpan span = stretch.is_all() ? all : stretch.within(overview.span);
  Report report;
  if (span == all && !overview.is_long) {
    report = whole->measure();
  } else {
    whole.reset();
    const TimeSpan detail = overview.newest_detail(span);
    report = examine(detail, detail == span ? TimeSpan{} : span);
    if (report.coverage.span.is_empty()) report.coverage.span = span & overview.span;
    for (const TimeSpan kept : overview.with_operations)
      report.coverage.with_operations.push_back(kept & overview.span);
    if (is_traced && !overview.is_complete && span.end_ns == open_end_ns && span != all)
      windows::replace_stops(report, examine(overview.newest_detail(all)));
    report.running = overview.is_running;
    if (report.coverage.is_from_windows) {
      windows::add_lasting(report, overview);
      windows::note_coverage(report);
    }
  }
  windows::add_slowdowns(report, overview, span, examine);
  return report;
}

}  // namespace

Report analyze(const TraceSource& source) {
  return analyze_with(source, [&](const auto& ranks, const auto& ask, const auto& take) {
    for (const int rank : ranks) {
      const reading::Request request = ask(rank);
      Reading reading =
          reading::read(request, [&] { return source.load(rank, request.with_operations); });
      take(rank, reading);
    }
  });
}

Report analyze_folder(const std::filesystem::path& folder, std::optional<BitRate> line_rate,
                      const std::filesystem::path& scratch, FabricFacts fabric,
                      reading::Workers* workers, const Stretch& stretch) {
  trace::require_run(folder);
  TraceSource source{.problems = trace::seal_all(folder, trace::Spools::that_have_ended, scratch)};
  source.fabric = std::move(fabric);
  source.fabric.folder = folder;
  const auto files = trace::files_of_run(folder, scratch);
  reading::LocalWorkers local{reading::read_as_asked};
  // No other host sees the scratch folder.
  if (!workers || (!scratch.empty() && !std::filesystem::is_empty(scratch))) workers = &local;
  for (const auto& entry : files) source.ranks.push_back(entry.first);
  return analyze_with(source, reading::read_with(*workers, files, line_rate), stretch);
}

trace::RankTrace examined_trace(const Report& report, const std::filesystem::path& file) {
  if (report.coverage.span.is_empty()) return trace::read_rank_trace(file);
  const TimeSpan detail = report.coverage.detail;
  return trace::read_cut(file, true,
                         report.run.is_traced() ? trace::Cut{detail}
                                                : trace::cut_by_iterations(
                                                      trace::read_rank_trace(file, false), detail));
}

}  // namespace fabscope
