#include "analysis/render/html/html_report.h"

#include "analysis/render/format.h"
#include "analysis/render/html/sections.h"
#include "analysis/render/whole_file.h"

namespace fabscope {

html::Document html::compose(const Subjects& subjects) {
  Document document;
  std::vector<std::string> names;
  const auto turn_to = [&](const std::string& name, const Setup& setup) {
    const Heading heading{name, setup.backend.empty() ? "" : "backend: " + setup.backend};
    document.turn_to(names.emplace_back(name), setup.backend,
                     subjects.count() > 1 ? std::optional{heading} : std::nullopt);
  };
  document.verdict = verdict_on(subjects);
  add_equipment(document, subjects);
  add_repeatability(document, subjects.runs);
  for (const Suite& suite : subjects.suites) {
    turn_to(suite.name, suite.setup);
    add_suite(document, suite);
  }
  for (const Run& run : subjects.runs) {
    turn_to(run.name, run.report.setup);
    add_run(document, run);
  }
  const bool is_one_suite = subjects.suites.size() == 1 && subjects.runs.empty();
  document.title = is_one_suite ? subjects.suites.front().title : "AI fabric test report";
  document.subtitle =
      some_of(names, 6) + (is_one_suite ? ", begun " + subjects.suites.front().started : "");
  return document;
}

void write_report(const std::vector<std::filesystem::path>& inputs,
                  const std::filesystem::path& out) {
  WholeFile file{out, html::page_signature};
  file.write(to_page(html::compose(html::read_subjects(inputs, {}))));
  file.finish();
}

}  // namespace fabscope
