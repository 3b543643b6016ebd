#include "analysis/compare/batches.h"

#include <fmt/format.h>

#include <cmath>

#include "analysis/analyzers/common/phase_times.h"
#include "workloads/core/collective.h"

namespace fabscope::compare {
namespace {

struct Stretch {
  std::string name;
  std::int64_t iterations = 0;
};

/// Measures the traces twice: as they are, and with each batch as a section of its own.
class Passes {
 public:
  explicit Passes(const std::filesystem::path& folder) {
    const auto files = trace::find_rank_files(folder);
    for (const auto& [rank, file] : files) {
      const trace::RankTrace trace = trace::read_rank_trace(file, false);
      survey_.add_rank(rank, trace);
      for (const trace::PhaseRow& phase : trace.phases) {
        if (!is_measured(phase)) continue;
        Stretch& section =
            sections_.try_emplace(phase.section, Stretch{std::string{phase.name}}).first->second;
        section.iterations = std::max(section.iterations, phase.iteration + 1);
      }
    }
    survey_.network.finish();
    for (const auto& [rank, file] : files) add_rank(rank, trace::read_rank_trace(file));
  }

  [[nodiscard]] std::vector<Batches::Row> rows() const {
    // A batch of messages has a size of its own.
    const auto key_of = [](const CollectiveRow& row) {
      return std::tuple{row.phase,
                        row.collective,
                        row.group,
                        row.ranks,
                        row.datatype,
                        row.reduction,
                        find_collective(row.collective) ? row.size.count : 0};
    };
    std::map<decltype(key_of({})), Batches::Row> by_key;
    for (const CollectiveRow& row : rows_of(split_)) {
      Batches::Row& times = by_key[key_of(row)];
      if (row.time) times.slowest.push_back(row.time->mean.count());
      if (row.average_time) times.average.push_back(row.average_time->count());
    }
    const std::vector<CollectiveRow> whole = rows_of(whole_);
    std::vector<Batches::Row> rows;
    rows.reserve(whole.size());
    for (const CollectiveRow& row : whole) rows.push_back(by_key[key_of(row)]);
    return rows;
  }

  [[nodiscard]] std::map<std::string, std::optional<Spread>> jct() const {
    const auto parts = split_.durations();
    std::map<std::string, std::optional<Spread>> sums;
    for (const auto& [number, duration] : whole_.durations()) {
      const Stretch& section = sections_.at(number);
      std::vector<double> iterations(batches);
      for (std::int64_t i = 0; i < section.iterations; ++i) {
        ++iterations[batch_of(i, section.iterations)];
      }
      std::vector<double> paces;
      Seconds total{0};
      for (int batch = 0; batch < batches; ++batch) {
        const auto part = parts.find(number * batches + batch);
        if (part == parts.end()) continue;
        paces.push_back(part->second.count() / iterations[batch]);
        total += part->second;
      }
      // Iterations that overlap or lie far apart do not add up to the JCT.
      const auto spread =
          std::abs(total / duration - 1) < 0.25 ? spread_by_batches(paces) : std::nullopt;
      for (const std::string& name : {section.name, std::string{}}) {
        std::optional<Spread>& sum = sums.try_emplace(name, Spread{}).first->second;
        sum =
            sum && spread ? std::optional{*sum + spread->scaled(section.iterations)} : std::nullopt;
      }
    }
    return sums;
  }

 private:
  static bool is_measured(const trace::PhaseRow& phase) {
    return !phase.warmup && phase.section != trace::unknown;
  }

  static std::vector<CollectiveRow> rows_of(const PhaseTimes& sections) {
    Report report;
    sections.finish({.timed = true, .all_ranks = true, .bytes_known = false}, report);
    return std::move(report.collectives);
  }

  void add_rank(int rank, trace::RankTrace trace) {
    // The name then tells which section a batch's row came from.
    for (trace::PhaseRow& phase : trace.phases) {
      phase.name = trace.pool(fmt::format("{} {}", phase.section, phase.name));
    }
    whole_.add_rank(rank, trace);
    for (trace::PhaseRow& phase : trace.phases) {
      if (!is_measured(phase)) continue;
      const std::int64_t iterations =
          std::max<std::int64_t>(1, sections_.at(phase.section).iterations);
      phase.section = phase.section * batches +
                      batch_of(std::max<std::int64_t>(0, phase.iteration), iterations);
    }
    split_.add_rank(rank, trace);
  }

  Survey survey_;
  std::map<std::int32_t, Stretch> sections_;
  PhaseTimes whole_{survey_};
  PhaseTimes split_{survey_};
};

}  // namespace

Batches measure_batches(const std::filesystem::path& folder, const Report& report) {
  if (report.run.is_traced() || !report.complete || report.has_bad_files) return {};
  const Passes passes{folder};
  Batches result{passes.rows(), passes.jct()};
  if (result.rows.size() != report.collectives.size()) result.rows.clear();
  return result;
}

}  // namespace fabscope::compare
