#include "analysis/hosts/acceptance/output.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>

#include "analysis/render/export/csv_text.h"
#include "analysis/render/format.h"

namespace fabscope::acceptance {
namespace {

constexpr std::size_t max_printed = 20;

std::int64_t count_of(const Json& list, const char* key, const Json& value) {
  return std::ranges::count_if(list, [&](const Json& each) { return each[key] == value; });
}

std::string share_text(double share, bool is_small) {
  return is_small ? fmt::format("{:.2g}%", 100 * share) : percent(share);
}

}  // namespace

std::string headline(const Json& result) {
  const std::string start = result["simulated"] == true ? "Simulated. " : "";
  if (result["passed"] == true) return start + "Passed";
  if (const auto findings = std::ssize(result["findings"]); findings > 0)
    return fmt::format("{}Failed: {} to mend", start, counted(findings, "thing"));
  const auto missed = count_of(result["marks"], "met", false);
  return start + "Failed: " +
         (count_of(result["stages"], "status", "failed") > 0
              ? "a stage could not be finished"
              : counted(missed, "pass mark") + " missed");
}

std::string extent(const Json& result) {
  const Json& coverage = result["coverage"];
  return fmt::format(
      "{} of {} hosts are healthy. {} of {} links were tested, counting each direction of a cable.",
      count_of(result["hosts"], "healthy", true), result["hosts"].size(),
      coverage["covered"].get<int>(), coverage["links"].get<int>());
}

std::string describe_end(const Json& end) {
  std::vector<std::string> parts;
  for (const auto& [key, before] : {std::pair{"name", ""},
                                    {"port", "port "},
                                    {"address", ""},
                                    {"pci", "PCI "},
                                    {"module_part", "module "},
                                    {"module_serial", "serial number "}}) {
    if (end.value(key, Json{}).is_string()) parts.push_back(before + end[key].get<std::string>());
  }
  for (const auto& [key, way] : {std::pair{"weakest_rx_mw", "in"}, {"weakest_tx_mw", "out"}}) {
    if (end.contains(key))
      parts.push_back(
          fmt::format("weakest lane {} {:.1f} dBm", way, 10 * std::log10(end[key].get<double>())));
  }
  for (const auto& [key, value] : end.items()) {
    if (key.starts_with("fec_") || key.ends_with("_errors"))
      parts.push_back(fmt::format("{} +{:.0f}", key, value.get<double>()));
  }
  return parts.empty() ? "not known" : fmt::to_string(fmt::join(parts, ", "));
}

TitledTable marks_table(const Json& result) {
  Table table{2};
  table.add_row({"pass mark", "", "measured", "limit"});
  for (const Json& mark : result["marks"]) {
    const bool is_maximum = mark["is_maximum"];
    table.add_row(
        {mark["meaning"],
         mark["met"].is_null() ? "not judged"
         : mark["met"] == true ? "met"
                               : "MISSED",
         mark["value"].is_null() ? absent : share_text(mark["value"], is_maximum),
         (is_maximum ? "at most " : "at least ") + share_text(mark["limit"], is_maximum)});
  }
  return {.title = result["marks_file"].is_null()
                       ? "fabscope's own pass marks. The IETF drafts set none"
                       : "Pass marks from " + result["marks_file"].get<std::string>() +
                             ", and none of the IETF drafts",
          .table = table};
}

std::vector<std::string> remarks(const Json& result) {
  std::vector<std::string> all;
  for (const Json& each : result["stages"]) {
    if (each["status"] == "done") continue;
    all.push_back(fmt::format("The stage `{}` {}: {}", each["stage"].get<std::string>(),
                              each["status"] == "failed" ? "failed" : "was left out",
                              each["reason"].get<std::string>()));
  }
  std::vector<std::string> uncovered;
  for (const Json& cable : result["cables"]) {
    if (cable["tx"]["result"] != "not_covered" && cable["rx"]["result"] != "not_covered") continue;
    const auto name = [&](int side) {
      return cable["ends"][side]["name"].is_null() ? "?"
                                                   : cable["ends"][side]["name"].get<std::string>();
    };
    uncovered.push_back(name(0) + " to " + name(1));
  }
  if (!uncovered.empty()) {
    all.push_back("Not tested in both directions, for want of a sound path across them: " +
                  some_of(uncovered, 6) + ". cables.csv has them all.");
  }
  for (const Json& note : result["notes"]) all.push_back(note);
  return all;
}

std::string to_text(const Json& result) {
  std::string text = headline(result) + ".\n" + wrapped("", extent(result));
  const auto line = [&](std::string_view lead, const std::string& words) {
    text += wrapped(lead, printable(words));
  };
  const Json& findings = result["findings"];
  for (std::size_t i = 0; i < std::min(findings.size(), max_printed); ++i) {
    const Json& each = findings[i];
    text += "\n";
    line(fmt::format("{}. ", i + 1),
         each["cause"].get<std::string>() + ": " + each["summary"].get<std::string>());
    for (const Json& end : each["ends"]) line("   end:       ", describe_end(end));
    line("   evidence:  ", each["evidence"]);
    for (const Json& other : each["alternatives"]) line("   or else:   ", other["what"]);
    line("   next:      ", each["next_check"]);
  }
  if (findings.size() > max_printed)
    text += fmt::format("\naccept.json has {} more.\n", findings.size() - max_printed);
  text += fabscope::to_text(Tables{marks_table(result)}) + "\n";
  for (const std::string& remark : remarks(result)) line("* ", remark);
  return text;
}

std::string to_csv(const Json& result) {
  std::string text =
      "from,from_port,from_address,to,to_port,to_address,speed,pci,module_serial,miswired,tx_"
      "result,tx_bits_per_s,"
      "rx_result,rx_bits_per_s\n";
  for (const Json& cable : result["cables"]) {
    const Json &from = cable["ends"][0], &to = cable["ends"][1], &speed = cable["speed_bits_per_s"];
    // A NIC's address may be a LID, which the cabling file has no use for.
    for (const Json& cell :
         {from["name"], from["port"], cable["rank"].is_null() ? from["address"] : Json{},
          to["name"], to["port"], to["address"],
          speed.is_null() ? speed : Json(fmt::format("{:g}G", speed.get<double>() / 1e9)),
          from.value("pci", Json{}), from.value("module_serial", Json{}),
          Json(cable["miswired"] == true ? "yes" : "no"), cable["tx"]["result"],
          cable["tx"]["bits_per_s"], cable["rx"]["result"], cable["rx"]["bits_per_s"]}) {
      if (cell.is_string()) append_text(text, cell.get<std::string>());
      text += cell.is_number() ? fmt::format("{:.0f},", cell.get<double>()) : ",";
    }
    text.back() = '\n';
  }
  return text;
}

}  // namespace fabscope::acceptance
