#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "analysis/hosts/doctor/checks.h"
#include "analysis/hosts/doctor/output.h"
#include "analysis/render/table.h"
#include "workloads/core/units.h"

namespace fabscope::doctor {
namespace {

using Words = std::vector<std::string>;

/// Gathers names under equal keys, so that a thousand like hosts take one line. Both keep the
/// order in which they first came.
class Groups {
 public:
  void add(const Words& key, const std::string& name) {
    const auto [position, is_new] = positions_.emplace(key, groups_.size());
    if (is_new) groups_.emplace_back(key, Words{});
    if (!name.empty() && seen_.emplace(position->second, name).second) {
      groups_[position->second].second.push_back(name);
    }
  }
  [[nodiscard]] const auto& all() const { return groups_; }

 private:
  std::vector<std::pair<Words, Words>> groups_;
  std::map<Words, std::size_t> positions_;
  std::set<std::pair<std::size_t, std::string>> seen_;
};

/// Breaks lines at 100 columns, but never inside a `command`.
std::string paragraph(const std::string& text, std::size_t indent) {
  constexpr std::size_t columns = 100;
  std::string lines;
  std::string line(indent, ' ');
  std::istringstream words{printable(text)};
  for (std::string word; words >> word;) {
    for (std::string more; std::ranges::count(word, '`') % 2 == 1 && words >> more;) {
      word += " " + more;
    }
    const bool is_first = line.size() == indent;
    if (!is_first && line.size() + 1 + word.size() > columns) {
      lines += std::exchange(line, std::string(indent + 2, ' ')) + "\n";
    } else if (!is_first) {
      line += ' ';
    }
    line += word;
  }
  return lines + line + "\n";
}

std::string spaced(Words parts) {
  std::erase(parts, "");
  return fmt::format("{}", fmt::join(parts, " "));
}

std::string device_of(const Place& place) {
  return spaced({place.port ? fmt::format("{}:{}", place.device, *place.port) : place.device,
                 place.interface.empty() ? "" : "(" + place.interface + ")"});
}

std::string port_table(const std::vector<Host>& hosts) {
  Groups rows;
  for (const Host& host : hosts) {
    for (const Port& port : host.ports) {
      const auto rate = port.rate_bits_per_s;
      rows.add({device_of(place_of(host, port)), name_of(port.transport), port.state,
                rate ? to_text(BitRate{*rate}) : "", port.mtu ? fmt::to_string(*port.mtu) : "",
                port.model, port.firmware},
               host.name);
    }
  }
  if (rows.all().empty()) return "";
  Table table{8};
  table.add_row({"hosts", "port", "link", "state", "speed", "MTU", "model", "firmware"});
  for (auto [cells, names] : rows.all()) {
    std::ranges::replace(cells, std::string{}, std::string{"-"});
    cells.insert(cells.begin(), some_of(names));
    table.add_row(cells);
  }
  Groups left_out;
  for (const Host& host : hosts) {
    if (!host.left_out.empty()) left_out.add({host.left_out}, host.name);
  }
  std::string text = "The fabric's ports, in rail order:\n" + table.render();
  for (const auto& [reasons, names] : left_out.all()) {
    text += paragraph(fmt::format("Left out on {}: {}.", some_of(names), reasons[0]), 0);
  }
  return text + "\n";
}

std::string finding_list(const Diagnosis& diagnosis) {
  Groups groups;
  for (const Finding& each : diagnosis.findings) {
    groups.add({name_of(each.severity), device_of(each.place), each.evidence, each.fix},
               each.place.host);
  }
  std::string text;
  for (const auto& [key, hosts] : groups.all()) {
    // Every host is named, since each needs the fix.
    const std::string where = spaced({fmt::format("{}", fmt::join(hosts, ", ")), key[1]});
    text +=
        paragraph(fmt::format("{}: {}{}{}.", key[0], where, where.empty() ? "" : ": ", key[2]), 0);
    text += paragraph("Fix: " + key[3], 2) + "\n";
  }
  return text;
}

std::string unchecked_list(const Diagnosis& diagnosis) {
  Groups checks;
  Groups places;
  for (const Unchecked& each : diagnosis.unchecked) {
    checks.add({each.reason}, each.check);
    places.add({each.reason}, spaced({each.place.host, device_of(each.place)}));
  }
  std::string text = "Unchecked:\n";
  for (std::size_t i = 0; i < checks.all().size(); ++i) {
    const auto& [reason, names] = checks.all()[i];
    const Words& where = places.all()[i].second;
    text += paragraph(fmt::format("{}{}: {}.", fmt::join(names, ", "),
                                  where.empty() ? "" : " on " + some_of(where), reason[0]),
                      2);
  }
  return text + "\n";
}

}  // namespace

std::string text_report(const std::vector<Host>& hosts, const Diagnosis& diagnosis) {
  std::string text = port_table(hosts) + finding_list(diagnosis) + unchecked_list(diagnosis);
  if (!diagnosis.passed.empty()) {
    text += paragraph(fmt::format("Passed: {}.", fmt::join(diagnosis.passed, ", ")), 0);
  }
  const auto errors = std::ranges::count(diagnosis.findings, Severity::error, &Finding::severity);
  return text + fmt::format("{} and {} on {}.\n", counted(errors, "error"),
                            counted(std::ssize(diagnosis.findings) - errors, "warning"),
                            counted(std::ssize(hosts), "host"));
}

}  // namespace fabscope::doctor
