#include "analysis/analyze.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/metrics/caveats.h"
#include "analysis/metrics/sections.h"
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

    Sections sections{survey_};
    std::erase_if(present_, [&](int rank) {
      const auto trace = load(rank, true);
      if (trace) sections.add_rank(rank, *trace);
      return !trace;
    });
    describe_setup();
    const bool all_ranks = judge_completeness();
    sections.finish({.timed = !source_.planned,
                     .all_ranks = all_ranks,
                     .bytes_known = report_.lost_records == 0 && survey_.unattributed_bytes == 0},
                    report_);
    add_caveats(report_, {survey_, *first_, sections.has_overlap()});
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
      report_.warnings.emplace_back(error.what());
      report_.has_bad_files = true;
      return std::nullopt;
    }
  }

  [[nodiscard]] int first_rank() const { return static_cast<int>(first_->integer("rank")); }

  void survey(int rank, const RankTrace& trace) {
    if (!first_) first_ = RankTrace{.attributes = trace.attributes};
    present_.push_back(rank);
    survey_.add_rank(rank, trace);
    if (!trace.integer("complete")) unfinished_.push_back(rank);
    report_.lost_records += trace.integer("lost_records");
    report_.capped_transfers += trace.integer("capped_transfers");

    Setup& setup = report_.setup;
    setup.ranks = std::max({setup.ranks, rank + 1, static_cast<int>(trace.integer("ranks"))});
    setup.binding.resize(setup.ranks);
    setup.binding[rank] = trace.text("cpus");
    if (setup.gpudirect.empty()) setup.gpudirect = trace.text("gpudirect");
    for (const trace::ClockRow& alignment : trace.clock) {
      // Two ranks can be off in opposite directions.
      setup.clock_error =
          std::max(setup.clock_error.value_or(Seconds{0}), 2 * from_ns(alignment.error_ns));
    }
  }

  void describe_setup() {
    Setup& setup = report_.setup;
    const Network& network = survey_.network;
    setup.hosts = network.hosts();
    setup.nics = network.nics();
    setup.backend = first_->text("backend");
    setup.transport = first_->text("transport");
    setup.library = first_->text("library");
    setup.library_version = first_->text("library_version");
    setup.timestamp_source = first_->text("timestamp_source");
    setup.tcp_congestion = first_->text("tcp_congestion");
    setup.gpu = first_->text("gpu");
    if (const auto rates = network.line_rates()) {
      setup.line_rate = rates->first;
      setup.line_rate_source = network.rate_was_given() ? first_->text("line_rate_source") : "port";
    }
    if (const std::int64_t burst = first_->integer("lab_burst_bytes"); burst > 0) {
      setup.lab_burst = Bytes{static_cast<std::uint64_t>(burst)};
    }
    if (const std::string text = first_->text("workloads"); !text.empty()) report_.workloads = text;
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
    if (!unfinished_.empty()) {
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
  std::optional<RankTrace> first_;  ///< Its attributes alone.
  std::vector<int> present_;
  std::vector<int> unfinished_;
};

}  // namespace

Report analyze(const TraceSource& source) { return Analysis{source}.run(); }

Report analyze_folder(const std::filesystem::path& folder, std::optional<BitRate> line_rate) {
  if (!trace::holds_run(folder)) {
    throw InputError{fmt::format("{} {}. Give the --out folder of a run.", folder.string(),
                                 std::filesystem::is_directory(folder)
                                     ? "holds no trace (rank-NNNNN.h5)"
                                     : "is not a folder")};
  }
  TraceSource source{.problems = trace::seal_all(folder)};
  const auto files = trace::find_rank_files(folder);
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
