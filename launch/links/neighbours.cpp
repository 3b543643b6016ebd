#include "launch/links/neighbours.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <regex>

#include "launch/process/child.h"
#include "workloads/input/text.h"

namespace fabscope::links {
namespace {

/// Empty if the tool is missing, or fails.
std::string output_of(Command command) {
  const auto program = find_program(command[0]);
  if (!program) return "";
  command[0] = *program;
  const Output output = capture(command);
  return output.status == 0 ? output.text : "";
}

/// A managed switch describes itself like "MF0;leaf-01:MQM9700/U1", and all others alike.
std::string switch_name(const std::string& description, const std::string& guid) {
  if (std::smatch name; std::regex_search(description, name, std::regex{"^MF0;([^:]+):"}))
    return name[1];
  return description.find("Mellanox") == std::string::npos ? description : guid;
}

}  // namespace

End parse_lldp(const std::string& json) {
  const auto all = nlohmann::json::parse(json, nullptr, false);
  const auto at = [&](const std::string& path) {
    const nlohmann::json::json_pointer pointer{"/lldp/0/interface/" + path};
    return all.contains(pointer) && all[pointer].is_string() ? all[pointer].get<std::string>() : "";
  };
  if (!at("1/name").empty()) return {};
  const std::string name = at("0/chassis/0/name/0/value"),
                    description = at("0/port/0/descr/0/value");
  const bool has_mac = at("0/port/0/id/0/type") == "mac" && !description.empty();
  return {name.empty() ? at("0/chassis/0/id/0/value") : name,
          has_mac ? description : at("0/port/0/id/0/value")};
}

End lldp_neighbour(const std::string& interface, const std::string& socket) {
  Command command{"lldpcli", "-f", "json0", "show", "neighbors", "ports", interface};
  if (!socket.empty()) command.insert(command.begin() + 1, {"-u", socket});
  return interface.empty() ? End{} : parse_lldp(output_of(command));
}

void parse_module(const std::string& text, Nic& nic) {
  const std::regex milliwatts{R"(^([\d.]+) mW)"};
  for (const std::string& line : split(text, '\n')) {
    const std::string key = folded(line.substr(0, line.find(':'))),
                      value{trim(line.substr(line.find(':') + 1))};
    if (key == "vendor sn") nic.texts["module_serial"] = value;
    if (key == "vendor pn") nic.texts["module_part"] = value;
    const bool is_received =
        key.starts_with("rcvr signal avg") || key.starts_with("receiver signal");
    const bool is_sent = key.starts_with("transmit avg") || key == "laser output power";
    std::smatch power;
    if (!(is_received || is_sent) || !std::regex_search(value, power, milliwatts)) continue;
    const double mw = std::stod(power[1]);
    double& weakest =
        nic.numbers.try_emplace(is_sent ? "weakest_tx_mw" : "weakest_rx_mw", mw).first->second;
    weakest = std::min(weakest, mw);
  }
}

void read_module(Nic& nic) {
  if (!nic.interface.empty()) parse_module(output_of({"ethtool", "-m", nic.interface}), nic);
}

Path parse_ibtracert(const std::string& text) {
  const std::regex hop{R"re(^\[(\d+)\] -> switch port \{(\w+)\}\[(\d+)\] lid \S+ "(.*)")re"};
  Path path;
  for (const std::string& line : split(text, '\n')) {
    if (std::smatch part; std::regex_search(line, part, hop))
      path.hops.push_back({{switch_name(part[4], part[2]), part[3]}, part[1]});
    if (line.starts_with("To ")) path.length = static_cast<int>(path.hops.size());
  }
  return path;
}

Path infiniband_path(const std::string& device, int port, const std::string& from,
                     const std::string& to) {
  return parse_ibtracert(
      output_of({"ibtracert", "-C", device, "-P", std::to_string(port), from, to}));
}

}  // namespace fabscope::links
