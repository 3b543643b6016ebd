// The report of `fabscope accept`. It opens with what to mend.
#include <fmt/format.h>

#include "analysis/hosts/acceptance/output.h"
#include "analysis/render/format.h"
#include "analysis/render/html/html_report.h"
#include "analysis/render/html/sections.h"
#include "analysis/render/whole_file.h"

namespace fabscope {
namespace html {
namespace {

constexpr std::size_t max_cards = 100, max_slowest = 10;

Card card_of(const Json& finding, std::size_t number) {
  std::string title = finding["summary"];
  if (title.starts_with("the ")) title[0] = 'T';
  Card card{{fmt::format("{}. {}", number, title), finding["cause"]}, {}};
  for (const Json& end : finding["ends"])
    card.facts.emplace_back(card.facts.empty() ? "One end" : "Other end",
                            acceptance::describe_end(end));
  card.facts.emplace_back("Evidence", finding["evidence"]);
  for (const Json& other : finding["alternatives"])
    card.facts.emplace_back("Or else", other["what"]);
  card.facts.emplace_back("What to do", finding["next_check"]);
  return card;
}

FabricMap map_of(const Json& result) {
  const auto placed = [](auto place, const Json& at) {
    if (at["rank"].is_number()) place.rank = at["rank"].get<int>();
    if (at["link"].is_array()) place.link = at["link"].get<std::vector<std::string>>();
    return place;
  };
  FabricMap map;
  for (const Json& each : result["cables"]) {
    map.cables.push_back({text_in(each["ends"][0]["name"]), text_in(each["ends"][1]["name"]),
                          placed(Alternative{}, each).rank, text_in(each["device"])});
  }
  for (const Json& each : result["findings"]) {
    Finding& finding = map.findings.emplace_back(
        placed(Finding{.cause = Cause::slow_link, .direction = "both"}, each));
    for (const Json& other : each["alternatives"])
      finding.alternatives.push_back(placed(Alternative{}, other));
  }
  return map;
}

TitledTable slowest_links(const Json& result) {
  std::multimap<double, std::vector<std::string>> rows;
  const auto name = [](const Json& end) {
    return text_in(end["name"]) + " " + text_in(end["port"]);
  };
  for (const Json& cable : result["cables"]) {
    for (const int side : {0, 1}) {
      const Json& link = cable[side == 0 ? "tx" : "rx"];
      if (link["of_peers"].is_null()) continue;
      rows.emplace(
          link["of_peers"],
          std::vector{name(cable["ends"][side]), name(cable["ends"][1 - side]),
                      text_in(link["result"]), quantity(number_in(link["bits_per_s"]), "bit/s"),
                      percent(number_in(link["of_predicted"])),
                      percent(number_in(link["of_peers"]))});
    }
  }
  Table table{3};
  table.add_row({"from", "to", "result", "payload", "of predicted", "of peers"});
  for (auto row = rows.begin(); row != rows.end() && table.rows() <= max_slowest; ++row)
    table.add_row(row->second);
  return {.title = "The slowest links",
          .table = table,
          .footnote =
              fmt::format("Each link's best try, {}. cables.csv has every cable.",
                          result["simulated"] == true ? "simulated" : "observed at the endpoint")};
}

Verdict verdict_of(const Json& result) {
  Verdict verdict{result["passed"] == true ? Verdict::Tone::passed : Verdict::Tone::failed,
                  acceptance::headline(result),
                  {acceptance::extent(result)}};
  for (const Json& condition : result["conditions"]) verdict.conditions.push_back(condition);
  return verdict;
}

}  // namespace
}  // namespace html

void write_acceptance_report(const Json& result, const std::optional<std::filesystem::path>& suite,
                             const std::string& description, const std::filesystem::path& out) {
  using namespace html;
  Document document;
  if (suite) {
    Subjects subjects = read_subjects({*suite}, {});
    subjects.description = description;
    document = compose(subjects);
  }
  document.turn_to("", "", std::nullopt);
  document.title = "Acceptance test of a GPU cluster's network";
  const std::string started = result["started"];
  document.subtitle = fmt::format("Begun {} {} UTC", started.substr(0, 10), started.substr(11, 8));
  document.verdict = verdict_of(result);
  document.is_acceptance = true;
  const Json& findings = result["findings"];
  for (std::size_t i = 0; i < std::min(findings.size(), max_cards); ++i)
    document.add(Part::repairs, card_of(findings[i], i + 1));
  if (findings.size() > max_cards)
    document.add(Part::repairs,
                 Paragraph{fmt::format("accept.json has {} more.", findings.size() - max_cards)});
  if (!findings.empty() && !result["cables"].empty()) document.add(Part::repairs, map_of(result));
  document.add(Part::marks, acceptance::marks_table(result));
  if (!result["cables"].empty()) document.add(Part::marks, slowest_links(result));
  document.add(Part::marks, Bullets{acceptance::remarks(result)});
  WholeFile file{out, page_signature};
  file.write(to_page(document));
  file.finish();
}

}  // namespace fabscope
