#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>

#include "analysis/hosts/doctor/checks.h"
#include "workloads/input/text.h"

namespace fabscope::doctor {
namespace {

void list_what_only_switches_show(const std::vector<Host>& hosts, Diagnosis& diagnosis) {
  std::set<Transport> used;
  for (const Host& host : hosts) {
    for (const Port& port : host.ports) used.insert(port.transport);
  }
  const Notes notes{diagnosis, "switch", {}};
  notes.unchecked(
      "only the switches can show their MTU, their own errors and drops, and how "
      "evenly their uplinks are loaded");
  if (used.contains(Transport::roce)) {
    notes.unchecked(
        "only the switches can show their DSCP trust and map, their PFC priority, "
        "headroom and watchdog, their ECN thresholds, and the CNPs' queue");
  }
  if (used.contains(Transport::infiniband)) {
    notes.unchecked(
        "only the subnet manager can show the routing, the partitions, and the map "
        "from service levels to lanes");
  }
}

}  // namespace

Notes::Notes(Diagnosis& diagnosis, std::string check, Place place)
    : diagnosis_{diagnosis}, check_{std::move(check)}, place_{std::move(place)} {
  diagnosis_.passed.insert(check_);  // `diagnose` takes out those that had something to say.
}

void Notes::add(Severity severity, std::string cause, std::string evidence, std::string fix) const {
  diagnosis_.findings.push_back(
      {check_, place_, severity, std::move(cause), std::move(evidence), std::move(fix)});
}

void Notes::error(std::string cause, std::string evidence, std::string fix) const {
  add(Severity::error, std::move(cause), std::move(evidence), std::move(fix));
}

void Notes::warning(std::string cause, std::string evidence, std::string fix) const {
  add(Severity::warning, std::move(cause), std::move(evidence), std::move(fix));
}

void Notes::unchecked(std::string reason) const {
  diagnosis_.unchecked.push_back({check_, place_, std::move(reason)});
}

Place place_of(const Host& host, const Port& port) {
  const bool has_one = port.number && port.interfaces.size() == 1;
  return {host.name, port.device, port.number, has_one ? port.interfaces.front().name : ""};
}

std::string name_of(const Port& port) {
  return port.number ? fmt::format("{}:{}", port.device, *port.number) : port.device;
}

const char* name_of(Transport transport) {
  constexpr std::array names{"InfiniBand", "RoCE", "Soft-RoCE", "other RDMA", "TCP"};
  return names.at(static_cast<std::size_t>(transport));
}

std::string managed_interface(const Port& port) {
  if (!port.number) return port.device;
  if (port.interfaces.empty()) return "";
  const Interface& first = port.interfaces.front();
  return first.bond.empty() ? first.name : first.bond;
}

std::optional<int> number_setting(const Host& host, const std::string& variable, int maximum,
                                  int minimum) {
  const std::string text = host.setting(variable);
  char* end = nullptr;
  const long long value = std::strtoll(text.c_str(), &end, 0);
  const std::string_view rest = trim(end);  // In a file, a comment may follow.
  const bool is_number = end != text.c_str() && (rest.empty() || rest.starts_with('#'));
  if (!is_number || value < minimum || value > maximum) return std::nullopt;
  return value;
}

std::string priorities_in(int mask) {
  std::vector<int> set;
  for (int priority = 0; priority < priorities; ++priority) {
    if (mask >> priority & 1) set.push_back(priority);
  }
  return set.empty() ? "none" : fmt::format("{}", fmt::join(set, ", "));
}

Diagnosis diagnose(const std::vector<Host>& hosts) {
  Diagnosis diagnosis;
  check_differences(hosts, diagnosis);
  for (const Host& host : hosts) {
    check_host(host, diagnosis);
    for (const Port& port : host.ports) check_port(host, port, diagnosis);
    check_pci(host, diagnosis);
  }
  list_what_only_switches_show(hosts, diagnosis);

  std::ranges::stable_sort(diagnosis.findings, std::greater{}, &Finding::severity);
  for (const Finding& finding : diagnosis.findings) diagnosis.passed.erase(finding.check);
  for (const Unchecked& each : diagnosis.unchecked) diagnosis.passed.erase(each.check);
  return diagnosis;
}

}  // namespace fabscope::doctor
