// Sets a document as HTML.
#include <fmt/format.h>

#include <algorithm>

#include "analysis/render/findings.h"
#include "analysis/render/format.h"
#include "analysis/render/html/chart.h"
#include "analysis/render/html/document.h"
#include "analysis/render/html/markup.h"
#include "analysis/render/html/scale.h"
#include "analysis/render/html/style_sheet.h"
#include "analysis/render/html/terms.h"
#include "analysis/windows/stretch.h"
#include "plugin/os/clock.h"

namespace fabscope::html {
namespace {

constexpr std::size_t max_unfolded_rows = 40;
constexpr std::size_t max_table_rows = 1100;

struct PartTitle {
  const char* id;
  const char* title;
  const char* if_empty;  ///< Null if it is then left out.
};

constexpr std::array<PartTitle, part_count> part_titles{{
    {"repairs", "What to replace or mend", nullptr},
    {"marks", "Pass marks and links", nullptr},
    {"findings", "Findings", "None."},
    {"primary", "Primary results", "None were measured."},
    {"secondary", "Secondary results", "None were measured."},
    {"health", "Fabric health", "No counter was read."},
    {"anomalies", "Anomalies", "None."},
    {"repeatability", "Trials and repeatability", "Nothing was measured."},
    {"device", "Device under test", nullptr},
    {"topology", "Topology", nullptr},
    {"configuration", "Configuration", nullptr},
    {"hosts", "Hosts", nullptr},
}};

/// Nothing for no text.
std::string element(std::string_view tag, std::string_view text, std::string_view style = "") {
  if (text.empty()) return "";
  return fmt::format("<{0}{1}>{2}</{0}>", tag,
                     style.empty() ? "" : fmt::format(R"( class="{}")", style), escaped(text));
}

std::string items_of(const std::vector<std::string>& items) {
  std::string html;
  for (const std::string& item : items) html += element("li", item);
  return html;
}

std::string under_a_fold(const std::string& title, const std::string& html) {
  return "<details>" + element("summary", title) + html + "</details>";
}

std::string set(const Heading& heading) {
  return "<h4>" + escaped(heading.text) + element("small", heading.label) + "</h4>";
}

std::string set(const Paragraph& paragraph) { return element("p", paragraph.text); }

std::string set(const Bullets& list) { return "<ul>" + items_of(list.items) + "</ul>"; }

std::string set(const Verbatim& block) {
  std::string lines;
  for (std::size_t start = 0, end = 0; end != std::string::npos; start = end + 1) {
    end = block.text.find('\n', start);
    lines += escaped(block.text.substr(start, end - start)) + "\n";
  }
  return "<figure>" + element("figcaption", block.title) + "<pre>" + lines + "</pre></figure>";
}

std::string set(const FactList& list) {
  std::string html = "<dl>";
  for (const auto& [name, value] : list.facts) {
    html += "<dt>" + escaped(name) + "</dt>" +
            (value.empty() ? element("dd", "unknown", "unknown") : element("dd", value));
  }
  html += "</dl>";
  return list.folded_under.empty() ? html : under_a_fold(list.folded_under, html);
}

std::string set(const Diagram& diagram) {
  constexpr std::int64_t max_drawn = 12;
  std::string html = R"(<div class="diagram">)";
  for (const Diagram::Layer& layer : diagram.layers) {
    html += layer.count > 0 ? R"(<div class="layer">)" : R"(<div class="layer unknown">)";
    for (std::int64_t i = 0; i < std::min(layer.count, max_drawn); ++i) html += "<i></i>";
    html += (layer.count > max_drawn ? "…" : "") + element("div", layer.name) + "</div>" +
            element("div", layer.links_below, "links note");
  }
  return html + "</div>";
}

std::string set(const FabricMap& map) { return draw(map); }

std::string set(const Card& card) {
  return R"(<article class="finding">)" + set(card.heading) + set(FactList{card.facts}) +
         "</article>";
}

std::string set(const FindingCard& card) {
  const Finding& finding = card.finding;
  Facts facts{
      {"Where", place_of(finding)},
      {"Seen in",
       card.seen_in + (finding.phases.empty() ? "" : ", during " + some_of(finding.phases, 6)) +
           (card.times > 1 ? "; and at less cost in " + counted(card.times - 1, "more case") : "")},
      {"Evidence",
       fmt::format("{} (Observed at: {})", evidence_of(finding), finding.observation_point)}};
  if (finding.start_unix_ns) facts.insert(facts.end() - 1, {"When", time_of(finding)});
  for (std::string& other : alternatives_of(finding))
    facts.emplace_back("Or else", std::move(other));
  facts.emplace_back("Next", finding.next_check);
  const Heading heading{quantity(finding.lost.count(), "s") + " lost: " + finding.summary,
                        std::string{name_of(finding.cause)}};
  return set(Card{heading, facts});
}

std::string banner_row(const Table& table, std::size_t columns) {
  std::string html;
  std::size_t column = 0;
  const auto span_to = [&](std::size_t end, const std::string& title) {
    if (end > column)
      html += fmt::format(R"(<th colspan="{}">{}</th>)", end - column, escaped(title));
    column = end;
  };
  for (const Table::Banner& banner : table.banners()) {
    span_to(banner.first, "");
    span_to(banner.last + 1, banner.title);
  }
  if (html.empty()) return "";
  span_to(columns, "");
  return "<tr>" + html + "</tr>";
}

std::string set(const TitledTable& titled) {
  const Table& table = titled.table;
  if (table.rows() == 0) return element("p", titled.title);
  const std::size_t shown = std::min(table.rows(), max_table_rows);
  const std::size_t columns = table.row(0).size();
  std::string html = R"(<div class="scroll"><table><thead>)" + banner_row(table, columns);
  for (std::size_t row = 0; row < shown; ++row) {
    html += row == titled.heading_rows ? "</thead><tbody><tr>" : "<tr>";
    for (std::size_t i = 0; i < columns; ++i) {
      html += fmt::format("<{0}{1}>{2}</{0}>", row < titled.heading_rows ? "th" : "td",
                          i < table.left() ? R"( class="l")" : "",
                          i < table.row(row).size() ? escaped(table.row(row)[i]) : "");
    }
    html += "</tr>\n";
  }
  html += "</table></div>" + element("p", titled.footnote, "note");
  if (shown < table.rows())
    html += element("p", fmt::format("{} more rows are left out.", table.rows() - shown), "note");
  html = element("p", titled.preface, "note") + html;
  if (shown <= max_unfolded_rows)
    return "<figure>" + element("figcaption", titled.title) + html + "</figure>";
  return under_a_fold(fmt::format("{} ({} rows)", titled.title, table.rows() - titled.heading_rows),
                      html);
}

std::string set(const Chart& chart) {
  const std::string labels = fmt::format(
      "{}{}Observed at: {}.{}", chart.caption, chart.caption.empty() ? "" : " ",
      chart.observation_point, chart.backend.empty() ? "" : " Backend: " + chart.backend + ".");
  return fmt::format(R"(<figure data-chart="{}">{}{}{}</figure>)", chart.name,
                     element("figcaption", chart.title), draw(chart), element("p", labels, "note"));
}

std::string set(const Verdict& verdict) {
  std::string html = fmt::format(R"(<section id="verdict" class="verdict {}">{})",
                                 verdict.tone_name(), element("h2", verdict.headline));
  for (const std::string& sentence : verdict.sentences) html += element("p", sentence);
  html += R"(<ul class="conditions">)" + items_of(verdict.conditions) +
          R"(</ul></section><div class="figures">)";
  for (const Verdict::Figure& figure : verdict.figures) {
    html += "<div>" + element("span", figure.label) + element("b", figure.value) +
            element("span", figure.note, "note") + "</div>";
  }
  return html + "</div>\n";
}

std::string set_part(const Document& document, Part part) {
  const PartTitle& title = part_titles[static_cast<std::size_t>(part)];
  if (document.blocks(part).empty() && (!title.if_empty || document.is_acceptance)) return "";
  const bool is_of_suite = document.is_acceptance && part == Part::findings;
  std::string html =
      fmt::format(R"(<section id="{}">{})", title.id,
                  element("h2", is_of_suite ? "Findings in the collectives" : title.title));
  for (const Block& block : document.blocks(part))
    html += std::visit([](const auto& each) { return set(each); }, block) + "\n";
  return html + (document.blocks(part).empty() ? element("p", title.if_empty) : "") +
         "</section>\n";
}

}  // namespace

std::string to_page(const Document& document) {
  std::string links;
  std::string parts;
  for (std::size_t part = 0; part < part_count; ++part) {
    const std::string html = set_part(document, static_cast<Part>(part));
    if (html.empty()) continue;
    links += fmt::format(R"(<a href="#{}">{}</a>)", part_titles[part].id, part_titles[part].title);
    parts += html;
  }
  const std::string verdict = set(document.verdict);
  links += R"(<a href="#terms">Terms</a>)";
  parts += R"(<section id="terms"><h2>Terms</h2>)" + set(FactList{terms_in(verdict + parts)}) +
           "</section>\n";
  return fmt::format(
      R"({0}<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>{1}</title><style>{2}</style></head>
<body><header><div><h1>{1}</h1>{3}<nav>{4}</nav></div></header>
<main>{5}{6}</main>
<footer>Made by fabscope {7}, with the quantities of the IETF drafts on AI fabric benchmarking.
Bandwidth is decimal. A dash is a value that is not known.</footer></body></html>
)",
      page_signature, escaped(document.title), style_sheet,
      element("p", document.subtitle + ". Report made " + local_time(unix_ns())), links, verdict,
      parts, FABSCOPE_VERSION);
}

}  // namespace fabscope::html
