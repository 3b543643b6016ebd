#include "analysis/render/verdict.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "analysis/predictions/predictions.h"
#include "analysis/render/format.h"
#include "analysis/render/section_tables.h"

namespace fabscope {
namespace {

constexpr std::size_t max_sentences = 12;

/// The row that took most time, of those on the fabric: the highest BusBW may be a burst's.
const CollectiveRow* main_row(const Report& report) {
  // One of a few bytes takes long only by waiting for other ranks.
  const auto weight = [](const CollectiveRow& row) {
    return std::tuple{
        row.bandwidth.has_value(), row.fabric_bytes_mean != 0.0, row.size.count >= 4096,
        row.time ? row.time->mean.count() * row.iterations : static_cast<double>(row.size.count)};
  };
  const auto row = std::ranges::max_element(report.collectives, {}, weight);
  return row == report.collectives.end() || !row->bandwidth ? nullptr : &*row;
}

std::vector<Verdict::Figure> key_figures(const Report& report) {
  std::vector<Verdict::Figure> figures;
  const auto time = [](Seconds value) { return quantity(value.count(), "s"); };
  const JobTimes& job = report.job;
  if (job.fabric_bound_ratio()) {
    figures.push_back(
        {"JCT over the fabric bound", figure(job.fabric_bound_ratio()),
         fmt::format("JCT {} over a bound of {}", time(*job.jct), time(*job.fabric_bound))});
  }
  // Where ranks share a host, NVLink puts the Roofline far above what a sick fabric takes.
  if (job.ratio() && !report.setup.ranks_share_hosts()) {
    figures.insert(figures.begin(), {"JCT ratio", figure(job.ratio()),
                                     fmt::format("JCT {} over a Roofline of {}", time(*job.jct),
                                                 time(*job.roofline))});
  }
  const auto last =
      std::find_if(report.sections.rbegin(), report.sections.rend(),
                   [](const Section& each) { return !headline_figures(each).empty(); });
  if (last != report.sections.rend()) {
    // Flows that run for a time have a JCT near its bound as long as one of them is fast.
    if (last->figure("line_rate_fraction") && report.phases.size() == 1) figures.clear();
    for (const Figure& each : headline_figures(*last)) {
      if (figures.size() < 4)
        figures.push_back({each.label, quantity(each.value.number(), each.unit), last->title()});
    }
  } else if (report.coverage.is_from_windows) {
    const auto row =
        std::ranges::max_element(report.collectives, {}, [](const CollectiveRow& each) {
          return each.average_bandwidth ? each.average_time.value_or(Seconds{0}) * each.iterations
                                        : Seconds{0};
        });
    if (row != report.collectives.end() && row->average_bandwidth) {
      figures.push_back(
          {"BusBW by the mean member", quantity(row->average_bandwidth->busbw_gbytes_per_s, "GB/s"),
           fmt::format("{}, {}, n={}", label_of(*row), to_text(row->size), row->ranks)});
    }
  } else if (const CollectiveRow* row = main_row(report)) {
    if (const auto share = row->line_rate_fraction()) {
      figures.push_back({"Busiest NIC's share of line rate", percent(share),
                         fmt::format("{}, {}", label_of(*row), to_text(row->size))});
    }
    const bool knows_ranks = !row->in_place || report.logged_runs[row->logged_run].algo_factor;
    figures.push_back({"BusBW", quantity(row->bandwidth->busbw_gbytes_per_s, "GB/s"),
                       fmt::format("{}, {}{}; {}", label_of(*row), to_text(row->size),
                                   knows_ranks ? fmt::format(", n={}, algo_factor {:.4g}",
                                                             row->ranks, row->algo_factor)
                                               : "",
                                   report.setup.library_and_version())});
    if (row->predicted && figures.size() < 4) {
      figures.push_back(
          {"BusBW over the predicted", percent(row->share_of_predicted()),
           quantity(row->predicted->bandwidth.busbw_gbytes_per_s, "GB/s") + " when healthy"});
    }
  }
  return figures;
}

}  // namespace

std::string label_of(const CollectiveRow& row) {
  return fmt::format("{}{}{}",
                     row.phase.empty() || row.phase == row.collective ? "" : row.phase + ": ",
                     row.collective.empty() ? "an unknown collective" : row.collective,
                     row.group.empty() || row.group == "world" || row.group == row.collective
                         ? ""
                         : " (" + row.group + ")");
}

void Judge::add_run(const std::string& name, const Report& report) {
  is_off_fabric_ =
      is_off_fabric_.value_or(true) && (report.has_no_fabric_bytes() || report.setup.is_loopback);
  add_conditions(report.setup);
  if (report.wrong() > 0) problems_.insert("Wrong data");
  if (!report.complete) problems_.insert("Incomplete");
  if (report.has_bad_files) problems_.insert("Damaged files");
  if (report.misses_requirement) problems_.insert("A requirement was not met");
  for (const LoggedRun& logged : report.logged_runs) {
    if (logged.outcome == Outcome::failed) problems_.insert("A run failed");
    if (logged.outcome == Outcome::wrong_values) problems_.insert("Wrong data");
    if (logged.outcome == Outcome::cut_short) problems_.insert("Incomplete");
  }
  for (const Finding& finding : report.diagnosis.findings) add_finding(finding);
  was_diagnosed_ |= report.diagnosis.operations_examined > 0;
  lacks_links_ |= !report.run.is_log() && !report.diagnosis.judged_links;
  if (names_subjects_) {
    std::vector<std::string> parts;
    for (const Verdict::Figure& each : key_figures(report))
      parts.push_back(fmt::format("{} {} ({})", each.label, each.value, each.note));
    parts.resize(std::min<std::size_t>(parts.size(), 1));
    if (!report.run.is_log())
      parts.push_back(counted(std::ssize(report.diagnosis.findings), "finding"));
    if (!parts.empty()) results_.push_back(fmt::format("{}: {}.", name, fmt::join(parts, "; ")));
  } else {
    verdict_.figures = key_figures(report);
  }
  for (const std::string& warning : report.warnings) say(name, warning);
  for (const Shortfall& each : report.shortfalls) say(name, each.summary);
  unexplained_ = std::max(unexplained_, report.diagnosis.unexplained.value_or(0));
  is_simulated_ |= report.setup.is_simulated();
  has_shortfall_ |= !report.shortfalls.empty();
  was_judged_ |= !judged_rows(report).empty();
}

Verdict Judge::finish() {
  using enum Verdict::Tone;
  verdict_.tone = !problems_.empty()                                 ? failed
                  : costliest_ || has_shortfall_ || unexplained_ > 0 ? findings
                  : marks_ > 0                                       ? passed
                                                                     : neutral;
  std::vector<std::string> parts{problems_.begin(), problems_.end()};
  if (is_off_fabric_.value_or(false)) parts.insert(parts.begin(), "No bytes crossed the fabric");
  if (is_simulated_) parts.insert(parts.begin(), "Simulated");
  if (problems_.empty() && marks_ > 0) parts.emplace_back("All pass marks are met");
  if (costliest_) {
    parts.push_back(counted(findings_, "finding") +
                    (findings_ > 1 ? ", of which the costliest is " : ": ") + costliest_->summary);
    if (unexplained_ > 0)
      parts.push_back(
          fmt::format("A further {:.0f}% over a healthy cluster's time has no known cause",
                      100 * unexplained_));
  } else if (unexplained_ > 0) {
    parts.push_back(
        fmt::format("It took {:.0f}% longer than a healthy cluster would, and no cause was found",
                    100 * unexplained_));
  } else if (has_shortfall_) {
    parts.emplace_back(was_diagnosed_ ? "No findings, but well below the prediction"
                                      : "Well below the prediction");
  } else if (problems_.empty()) {
    parts.emplace_back(!was_diagnosed_ ? (was_judged_ ? "Normal: as a healthy cluster gives"
                                                      : "Measured, but not diagnosed")
                       : lacks_links_  ? "No findings, but the links could not be judged"
                                       : "No findings");
  }
  verdict_.headline = fmt::to_string(fmt::join(parts, ". "));
  std::ranges::move(results_, std::back_inserter(verdict_.sentences));
  if (const std::size_t all = verdict_.sentences.size(); all > max_sentences) {
    verdict_.sentences.resize(max_sentences);
    verdict_.sentences.push_back(
        fmt::format("The sections below have {} more.", all - max_sentences));
  }
  if (marks_ == 0)
    verdict_.sentences.emplace_back("The drafts set no pass marks, and none were given.");
  return std::move(verdict_);
}

void Judge::add_finding(const Finding& finding) {
  ++findings_;
  if (!costliest_ || finding.lost > costliest_->lost) costliest_ = finding;
}

void Judge::say(const std::string& name, const std::string& sentence) {
  verdict_.sentences.push_back(names_subjects_ ? name + ": " + sentence : sentence);
}

void Judge::add_condition(const std::string& text) {
  if (std::ranges::count(verdict_.conditions, text) == 0) verdict_.conditions.push_back(text);
}

void Judge::add_conditions(const Setup& setup) {
  if (setup.ranks > 0 && setup.hosts > 0)
    add_condition(counted(setup.ranks, "rank") + " on " + counted(setup.hosts, "host"));
  if (!setup.backend.empty()) add_condition("backend: " + setup.backend);
  if (!setup.transport.empty()) add_condition("transport: " + setup.transport);
  add_condition("line rate: " + (setup.line_rate ? to_text(*setup.line_rate) : "unknown"));
  if (setup.lab_burst) add_condition("in the lab: no real fabric");
}

}  // namespace fabscope
