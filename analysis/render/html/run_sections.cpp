// A run or a log, section by section.
#include <fmt/format.h>

#include "analysis/compare/settings.h"
#include "analysis/render/findings.h"
#include "analysis/render/format.h"
#include "analysis/render/html/result_charts.h"
#include "analysis/render/html/sections.h"
#include "analysis/render/report_tables.h"

namespace fabscope::html {
namespace {

constexpr std::size_t max_tables = 40;

void add_findings(Document& document, const Run& run) {
  const Diagnosis& diagnosis = run.report.diagnosis;
  const std::vector<Finding>& findings = diagnosis.findings;
  for (std::size_t i = 0; i < std::min(findings.size(), max_findings); ++i)
    document.add(Part::findings, FindingCard{findings[i], run.name});
  std::string remark;
  if (findings.size() > max_findings) {
    remark = fmt::format("`fabscope analyze --json` has {} more.", findings.size() - max_findings);
  } else if (findings.empty()) {
    remark = diagnosis.operations_examined > 0 ? "None." : "None could be looked for.";
  }
  if (diagnosis.operations_examined > 0) remark += limits_of(diagnosis);
  if (!remark.empty()) document.add(Part::findings, Paragraph{remark});
  if (!diagnosis.cables.empty() && !findings.empty())
    document.add(Part::findings, FabricMap{diagnosis.cables, findings});
}

void add_configuration(Document& document, const Report& report) {
  document.add(Part::configuration, FactList{setup_facts(report)});
  compare::Settings settings =
      !report.run.is_log() ? compare::settings_of(report) : compare::Settings{};
  for (const LoggedRun& run : report.logged_runs) {
    for (auto& [name, values] : compare::settings_of(run)) settings[name].merge(values);
  }
  FactList all{.folded_under = "All recorded settings, with the workload's"};
  for (const auto& [name, values] : settings)
    all.facts.emplace_back(name, some_of({values.begin(), values.end()}, 8));
  document.add(Part::configuration, all);
}

void add_tables(Document& document, Part part, Tables tables) {
  if (const std::size_t all = tables.size(); all > max_tables) {
    tables.resize(max_tables);
    tables.push_back({fmt::format("`fabscope analyze` has {} more tables.", all - max_tables)});
  }
  document.add_all(part, std::move(tables));
}

}  // namespace

void add_closer_look(Document& document, const Run& run) {
  const Report& report = run.report;
  document.add(Part::primary, waterfall_chart(report));
  document.add(report.diagnosis.findings.empty() ? Part::secondary : Part::findings,
               rate_heat_map(report));
  if (run.charts) {
    document.add(Part::secondary, run.charts->times);
    document.add(Part::secondary, traffic_heat_map(report));
    document.add(Part::secondary, run.charts->timeline);
    document.add_all(Part::health, run.charts->counters);
  } else if (!report.run.is_log()) {
    document.add(Part::secondary, Paragraph{"A report of this run alone has its other plots."});
  }
  document.add_all(Part::health, switch_tables(report));
  if (const std::string model = describe_what_if(report); !model.empty())
    document.add(Part::secondary, Verbatim{"On the described fabric", model.substr(1)});
}

void add_run(Document& document, const Run& run) {
  const Report& report = run.report;
  add_findings(document, run);
  add_configuration(document, report);
  for (TitledTable& table : job_tables(report)) {
    table.title = "Job completion time against the Roofline and the fabric bound (endpoint)";
    document.add(Part::primary, std::move(table));
  }
  add_sections(document, report);
  document.add(Part::primary, busbw_chart(report));
  add_tables(document, Part::health, port_tables(report.ports));
  add_closer_look(document, run);
  Tables collectives = collective_tables(report);
  for (TitledTable& each : collectives) {
    if (each.table.rows() > 0) each.title += " (endpoint)";
  }
  add_tables(document, Part::primary, std::move(collectives));
  add_tables(document, Part::secondary, time_tables(report));
  document.add(Part::anomalies, Bullets{report.warnings});
  document.add(Part::anomalies, Bullets{report.notes});
}

}  // namespace fabscope::html
