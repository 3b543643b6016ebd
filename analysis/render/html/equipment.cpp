// What was tested. What no end host can see is unknown, unless the user describes it.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "analysis/render/format.h"
#include "analysis/render/html/sections.h"
#include "analysis/what_if/model.h"
#include "workloads/input/text.h"

namespace fabscope::html {
namespace {

constexpr std::array<std::pair<Part, const char*>, 13> described_fields{
    {{Part::device, "Switch model"},
     {Part::device, "Switch ASIC"},
     {Part::device, "Switch software"},
     {Part::device, "Port speed"},
     {Part::device, "Buffers"},
     {Part::device, "Optics and cables"},
     {Part::topology, "Topology"},
     {Part::topology, "Cabling"},
     {Part::configuration, "QoS"},
     {Part::configuration, "Load balancing"},
     {Part::configuration, "Switch tuning"},
     {Part::hosts, "Operating system"},
     {Part::hosts, "Host tuning"}}};

/// Lines like "QoS: PFC on priority 3", which indented lines go on with. The rest is under "".
std::map<std::string, std::string> parse_description(const std::string& text) {
  std::map<std::string, std::string> values;
  std::string field;
  for (std::size_t start = 0, end = 0; end != text.npos; start = end + 1) {
    end = text.find('\n', start);
    std::string line = text.substr(start, end - start);
    if (!line.starts_with(' ') && !line.starts_with('\t')) {
      const std::size_t colon = line.find(':');
      field = colon == line.npos ? "" : folded(line.substr(0, colon));
      const auto name_of_field = [](const auto& each) { return folded(each.second); };
      if (std::ranges::count(described_fields, field, name_of_field) == 0) field.clear();
      if (!field.empty()) line.erase(0, colon + 1);
    }
    values[field] += field.empty() ? line + "\n" : " " + std::string{trim(line)};
  }
  return values;
}

void add_described(Document& document, const std::string& description) {
  std::map<std::string, std::string> values = parse_description(description);
  std::map<Part, Facts> facts;
  std::vector<std::string> unstated;
  for (const auto& [part, name] : described_fields) {
    const std::string value{trim(values[folded(name)])};
    if (value.empty()) {
      unstated.emplace_back(name);
    } else {
      facts[part].emplace_back(name, value + " (as stated by the operator)");
    }
  }
  for (const auto& [part, each] : facts) document.add(part, FactList{each});
  if (!unstated.empty()) {
    document.add(Part::device,
                 Paragraph{fmt::format(
                     "Unknown, since hosts cannot see it and the operator has not stated it: {}.",
                     fmt::join(unstated, "; "))});
  }
  if (const std::string rest{trim(values[""])}; !rest.empty())
    document.add(Part::device, Verbatim{"Also stated by the operator", rest});
}

std::vector<Diagram::Layer> switch_layers(const Topology& topology) {
  const auto links = [&](int tier) {
    const auto count = (topology.first_link(tier + 1) - topology.first_link(tier)) / 2;
    const auto rate = topology.line_rate;
    return counted(static_cast<std::int64_t>(count), "link") +
           (rate ? " of " + to_text(BitRate{rate->bits_per_s * topology.capacity[tier]}) : "");
  };
  std::vector<Diagram::Layer> layers;
  const int cores = topology.spines * topology.cores_per_spine;
  const int spines = topology.spines * topology.pods();
  if (cores > 0) layers.push_back({counted(cores, "core"), cores, links(2)});
  layers.push_back({counted(spines, "spine"), spines, links(1)});
  layers.push_back({fmt::format("{} {}, {}, as stated by the operator", topology.leaves,
                                topology.leaves == 1 ? "leaf" : "leaves",
                                topology.is_rail ? "rail-optimized" : "Clos"),
                    topology.leaves, links(0)});
  return layers;
}

/// Of the run with most ranks.
void add_diagram(Document& document, const Setup& setup, const what_if::Model* model) {
  Diagram diagram;
  if (model) {
    diagram.layers = switch_layers(model->scenario.topology);
  } else {
    diagram.layers.push_back(
        {setup.lab_burst ? "fabscope's lab: shaped links inside one machine, and no real switch"
         : setup.is_simulated() ? "Simulated switches: " + setup.simulated_fabric
                                : "The fabric: not described",
         0, setup.line_rate ? to_text(*setup.line_rate) + " per rank" : "line rate unknown"});
  }
  diagram.layers.push_back(
      {fmt::format("{} with {}", setup.hosts > 0 ? counted(setup.hosts, "host") : "Hosts",
                   setup.ranks > 0 ? counted(setup.ranks, "rank") : "an unknown number of ranks"),
       setup.hosts});
  document.add(Part::topology, diagram);
}

std::string or_unknown(const std::string& text) { return text.empty() ? "unknown" : text; }

/// NICs that are alike share a row, so that the odd one stands out.
TitledTable nic_kinds(const std::vector<const Setup*>& setups) {
  std::map<std::vector<std::string>, std::set<std::tuple<std::string, std::string, int>>> kinds;
  for (const Setup* setup : setups) {
    for (const Nic& nic : setup->nics) {
      kinds[{or_unknown(nic.model), or_unknown(nic.firmware), or_unknown(nic.driver),
             or_unknown(nic.link), nic.port_rate ? to_text(*nic.port_rate) : "unknown",
             nic.mtu > 0 ? fmt::to_string(nic.mtu) : "unknown"}]
          .emplace(nic.host, nic.name, nic.port);
    }
  }
  if (kinds.empty()) return {"The NICs' model and firmware were not recorded."};
  Table table{7};
  table.add_row({"NIC model", "firmware", "driver", "link", "port rate", "MTU", "on"});
  for (const auto& [kind, ports] : kinds) {
    std::vector<std::string> places;
    places.reserve(ports.size());
    for (const auto& [host, name, port] : ports)
      places.push_back(
          fmt::format("{} {}{}", host, name, port > 1 ? fmt::format(":{}", port) : ""));
    std::vector<std::string> cells = kind;
    cells.push_back(some_of(places, 3));
    table.add_row(std::move(cells));
  }
  return {"NICs, as the hosts report them", table};
}

TitledTable rank_places(const Setup& setup) {
  std::map<std::string, std::vector<std::string>> hosts;
  std::vector<std::string> order;
  for (const Nic& nic : setup.nics) {
    if (!hosts.contains(nic.host)) order.push_back(nic.host);
    hosts[nic.host].push_back(fmt::format("{}: {}", nic.name, fmt::join(nic.ranks, ", ")));
  }
  Table table{2};
  table.add_row({"host", "NIC: its ranks"});
  for (const std::string& host : order)
    table.add_row({host, fmt::to_string(fmt::join(hosts[host], "; "))});
  return {"Where the ranks ran", table};
}

void add_hosts(Document& document, const std::vector<const Setup*>& setups, const Setup& largest) {
  std::set<std::string> libraries, gpus;
  for (const Setup* setup : setups) {
    if (!setup->library.empty()) libraries.insert(setup->library_and_version());
    if (setup->backend == "host") gpus.insert("none used: the data was in host memory");
    if (!setup->gpu.empty()) gpus.insert(setup->gpu);
  }
  document.add(Part::hosts,
               FactList{{{"Collective library", fmt::to_string(fmt::join(libraries, "; "))},
                         {"Accelerators", fmt::to_string(fmt::join(gpus, "; "))}}});
  document.add(Part::hosts, nic_kinds(setups));
  if (!largest.nics.empty()) document.add(Part::hosts, rank_places(largest));
}

}  // namespace

void add_equipment(Document& document, const Subjects& subjects) {
  std::vector<const Setup*> setups;
  const what_if::Model* model = nullptr;
  for (const Suite& suite : subjects.suites) {
    setups.push_back(&suite.setup);
    if (!suite.closer_looks.empty()) model = suite.closer_looks[0].report.what_if.model.get();
  }
  for (const Run& run : subjects.runs) setups.push_back(&run.report.setup);
  const Setup* largest = *std::ranges::max_element(setups, {}, &Setup::ranks);
  for (const Run& run : subjects.runs) {
    if (&run.report.setup == largest) model = run.report.what_if.model.get();
  }
  add_diagram(document, *largest, model);
  if (setups.size() > 1) {
    document.add(Part::topology, Paragraph{"This, and the ranks' places below, are of the first "
                                           "input that has most ranks."});
  }
  add_described(document, subjects.description);
  add_hosts(document, setups, *largest);
}

}  // namespace fabscope::html
