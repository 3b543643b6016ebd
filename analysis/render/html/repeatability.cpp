// Runs that did the same work on the same set-up are trials of one test.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/compare/settings.h"
#include "analysis/render/format.h"
#include "analysis/render/html/result_charts.h"
#include "analysis/render/html/scale.h"
#include "analysis/render/html/sections.h"
#include "analysis/render/section_tables.h"

namespace fabscope::html {
namespace {

struct Repeats {
  std::string what, unit, backend;
  std::vector<std::string> runs{};
  std::vector<double> values{};
  std::int64_t iterations = 0;
};

/// Less the iterations, which in a timed test are a result.
std::string key_of(const compare::Settings& settings) {
  std::string key;
  for (const auto& [name, values] : settings) {
    if (!name.ends_with("iterations")) key += fmt::format("{}={}\n", name, fmt::join(values, ","));
  }
  return key;
}

class RepeatFinder {
 public:
  void add(const Run& run) {
    const Report& report = run.report;
    const Setup& setup = report.setup;
    const std::string conditions = report.workloads + key_of(compare::settings_of(report));
    std::string work;
    for (const Section& result : report.sections) {
      const auto figures = headline_figures(result);
      if (figures.empty() || result.is_step) continue;
      const std::string what = result.title() + ": " + figures[0].label;
      add(conditions + what, {what, figures[0].unit, setup.backend}, run,
          *figures[0].value.number(), 0);
    }
    for (const CollectiveRow& row : report.collectives) {
      if (report.is_trial(row)) continue;
      const std::string what = fmt::format("BusBW of {}, {}{}", label_of(row), to_text(row.size),
                                           row.in_place == true ? ", in place" : "");
      const std::string key = fmt::format("{} {} {} {} {} {}", what, row.size.count, row.ranks,
                                          row.datatype, row.reduction, row.root.value_or(-1));
      work += fmt::format("{} {}", key, row.iterations);
      const std::string of_log =
          row.in_place ? key_of(compare::settings_of(report.logged_runs[row.logged_run])) : "";
      if (row.bandwidth && row.size.count > 0) {
        add(fmt::format("{} {} {}", row.in_place ? of_log : conditions, key, row.iterations),
            {what, "GB/s", setup.backend}, run, row.bandwidth->busbw_gbytes_per_s, row.iterations);
      }
    }
    if (const auto ratio = report.job.ratio())
      add(conditions + work, {"JCT ratio", "", setup.backend}, run, *ratio, 0);
  }

  [[nodiscard]] const std::vector<Repeats>& all() const { return all_; }

 private:
  void add(const std::string& key, const Repeats& first, const Run& run, double value,
           std::int64_t iterations) {
    const auto [place, is_new] = places_.try_emplace(key, all_.size());
    if (is_new) all_.push_back(first);
    Repeats& repeats = all_[place->second];
    if (repeats.runs.empty() || repeats.runs.back() != run.name) repeats.runs.push_back(run.name);
    repeats.values.push_back(value);
    repeats.iterations += iterations;
  }

  std::vector<Repeats> all_;
  std::map<std::string, std::size_t> places_;
};

}  // namespace

void add_repeatability(Document& document, const std::vector<Run>& runs) {
  RepeatFinder finder;
  for (const Run& run : runs) finder.add(run);
  Table table{3};
  table.add_row({"metric", "of", "backend", "trials", "iterations", "mean", "CV", ""});
  std::int64_t repeated = 0, varying = 0;
  for (const Repeats& each : finder.all()) {
    const auto variation = variation_of(each.values);
    const bool varies = variation >= typical_variation;
    repeated += variation.has_value();
    varying += varies;
    table.add_row({each.what, some_of(each.runs, 2), or_absent(each.backend),
                   fmt::to_string(each.values.size()),
                   each.iterations > 0 ? fmt::to_string(each.iterations) : absent,
                   quantity(mean_of(each.values), each.unit), percent(variation),
                   varies ? "5% or more" : ""});
  }
  if (table.rows() == 1) return;
  document.add(Part::repeatability, Paragraph{variation_statement(varying, repeated)});
  document.add(
      Part::repeatability,
      TitledTable{.title = "Trials of the primary metrics (endpoint)",
                  .table = table,
                  .footnote = "Runs of the same work with the same settings count as trials."});
}

std::string variation_statement(std::int64_t varying, std::int64_t repeated) {
  if (repeated == 0) return "Nothing was repeated, so the variation between trials is not known.";
  return fmt::format(
      "The drafts give 5% as a typical coefficient of variation (CV) between trials. It is less "
      "for {} of the {} repeated.",
      repeated - varying, counted(repeated, "measurement"));
}

}  // namespace fabscope::html
