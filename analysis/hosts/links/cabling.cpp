#include "analysis/hosts/links/cabling.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <set>

#include "workloads/core/units.h"
#include "workloads/input/csv.h"
#include "workloads/input/input_error.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"

namespace fabscope::links {
namespace {

bool is_address(const std::string& text) {
  in_addr address{};
  return ::inet_pton(AF_INET, text.c_str(), &address) == 1;
}

struct Columns {
  explicit Columns(const CsvReader& row)
      : names{row.find({"from", "host", "hostname", "source", "devicea", "adevice"}),
              row.find({"to", "switch", "destination", "deviceb", "bdevice"})},
        ports{row.find({"fromport", "nic", "interface", "sourceport", "porta", "aport"}),
              row.find({"toport", "switchport", "port", "destinationport", "portb", "bport"})},
        addresses{row.find({"fromaddress", "fromip"}), row.find({"toaddress", "toip"})},
        rate{row.find({"speed", "rate"})} {}

  [[nodiscard]] bool are_there() const { return names[0] && names[1] && ports[0] && ports[1]; }

  std::array<std::optional<std::size_t>, 2> names, ports, addresses;
  std::optional<std::size_t> rate;
};

PlannedCable cable_of(const CsvReader& row, const Columns& columns) {
  const auto cell = [&](std::optional<std::size_t> column) {
    return column ? std::string{row.cell(*column)} : "";
  };
  PlannedCable cable;
  for (const int side : {0, 1}) {
    const std::string address = cell(columns.addresses[side]);
    End& end = cable.ends[side] = {cell(columns.names[side]), cell(columns.ports[side]),
                                   address.substr(0, address.find('/'))};
    if (end.name.empty() || end.port.empty())
      row.reject("a cable needs a name and a port at each end. Fill them in.");
    if (!end.address.empty() && !is_address(end.address))
      row.reject(fmt::format("'{}' is no IPv4 address. Write it like 10.0.0.1.", address));
  }
  try {
    if (const std::string rate = cell(columns.rate); !rate.empty())
      cable.rate = parse_rate(rate).bits_per_s;
  } catch (const InputError& error) {
    row.reject(error.what());
  }
  if (cable.rate > 0 && cable.rate < 1e6) row.reject("the speed needs its unit, as in 400G.");
  return cable;
}

}  // namespace

std::string short_name(const std::string& name) {
  return is_address(name) ? name : folded(name.substr(0, name.find('.')));
}

Plug plug_of(const End& end) { return {short_name(end.name), folded(end.port)}; }

Cabling read_cabling(const std::filesystem::path& file) {
  CsvReader row{file, read_text_file(file)};
  std::optional<Columns> columns;
  while (!(columns && columns->are_there()) && row.next()) columns.emplace(row);
  if (!columns || !columns->are_there()) {
    throw InputError{fmt::format(
        "{} has no heading that names both ends. Begin it with: from,from_port,to,to_port",
        file.string())};
  }
  Cabling all;
  std::map<Plug, Plug> other_ends;
  while (row.next()) {
    const PlannedCable cable = cable_of(row, *columns);
    const std::array plugs{plug_of(cable.ends[0]), plug_of(cable.ends[1])};
    // A list that is made from each switch's view has a cable twice.
    if (const auto known = other_ends.find(plugs[0]);
        known != other_ends.end() && known->second == plugs[1])
      continue;
    for (const int side : {0, 1}) {
      if (other_ends.try_emplace(plugs[side], plugs[1 - side]).second) continue;
      row.reject(fmt::format("port {} of {} has a cable in an earlier row. Correct one of them.",
                             cable.ends[side].port, cable.ends[side].name));
    }
    all.push_back(cable);
  }
  if (all.empty()) throw InputError{file.string() + " lists no cable. Add a row for each."};
  return all;
}

}  // namespace fabscope::links
