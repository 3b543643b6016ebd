#include "launch/process/hosts.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "launch/process/child.h"
#include "workloads/input/text.h"
#include "workloads/input/text_file.h"
#include "workloads/job/job.h"

namespace fabscope {
namespace {

int parse_slots(std::string_view text) {
  return static_cast<int>(parse_integer(text, 1, max_ranks));
}

/// Like `name slots=8 max_slots=8`, or `name:8`.
ListedHost parse_host(std::string line) {
  std::ranges::replace(line, '=', ' ');
  std::istringstream words{line};
  ListedHost host;
  words >> host.name;
  if (std::ranges::count(host.name, ':') == 1) {
    host.slots = parse_slots(host.name.substr(host.name.find(':') + 1));
    host.name.erase(host.name.find(':'));
  }
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || std::string_view{"-._@:"}.find(letter) != std::string::npos;
  };
  if (host.name.empty() || host.name[0] == '-' || !std::ranges::all_of(host.name, is_plain)) {
    throw InputError{fmt::format("'{:.60}' is no host's name. Write each host out.", host.name)};
  }
  for (std::string key, value; words >> key;) {
    const bool is_slots = key == "slots" || key == "cpu" || key == "count";
    const bool is_user = key == "username" || key == "user-name" || key == "user_name";
    if (!(words >> value) ||
        (is_user && (value[0] == '-' || !std::ranges::all_of(value, is_plain))) ||
        !(is_slots || is_user || key == "port" || key.starts_with("max") || key == "slots-max")) {
      throw InputError{
          fmt::format("'{:.60}' is not understood. Write a line like: node1 slots=8", key)};
    }
    if (is_slots) host.slots = parse_slots(value);
    if (is_user) host.user = value;
    if (key == "port") host.port = fmt::to_string(parse_integer(value, 1, 65535));
  }
  return host;
}

class HostList {
 public:
  void add(const ListedHost& host) {
    const auto [place, is_new] = places_.try_emplace(host.name, hosts.size());
    if (is_new) return hosts.push_back(host);
    std::optional<int>& slots = hosts[place->second].slots;
    slots = std::min(max_ranks, slots.value_or(1) + host.slots.value_or(1));
  }

  std::vector<ListedHost> hosts;

 private:
  std::map<std::string, std::size_t> places_;
};

/// These hosts are named to mpirun one by one, without the file, so its ssh must be told.
void pass_on_logins(const std::vector<ListedHost>& hosts) {
  const ListedHost& first = hosts.front();
  for (const ListedHost& host : hosts) {
    if (host.port == first.port && host.user == first.user) continue;
    throw InputError{"its hosts differ in port or username. Put those in ~/.ssh/config."};
  }
  if (first.port.empty() && first.user.empty()) return;
  constexpr const char* variable = "OMPI_MCA_plm_rsh_args";
  const char* before = std::getenv(variable);
  const std::string all =
      fmt::format("{}{}{}", before ? before : "", first.port.empty() ? "" : " -p " + first.port,
                  first.user.empty() ? "" : " -l " + first.user);
  ::setenv(variable, std::string{trim(all)}.c_str(), 1);
}

std::vector<ListedHost> hosts_of_slurm_job() {
  const char* nodes = std::getenv("SLURM_JOB_NODELIST");
  if (!nodes) return {};
  const Output listed = capture({"scontrol", "show", "hostnames", nodes});
  if (listed.status != 0) {
    throw InputError{
        fmt::format("cannot list this Slurm job's hosts: {}. Give --hostfile.", trim(listed.text))};
  }
  std::vector<ListedHost> hosts = parse_host_file(listed.text);
  for (const char* name : {"SLURM_GPUS_ON_NODE", "SLURM_NTASKS_PER_NODE"}) {
    const char* text = std::getenv(name);
    const auto slots = static_cast<int>(text ? std::strtol(text, nullptr, 10) : 0);
    for (ListedHost& host : hosts) host.slots = slots > 0 ? slots : host.slots;
  }
  return hosts;
}

}  // namespace

std::vector<ListedHost> parse_host_file(std::string_view text) {
  HostList list;
  std::istringstream lines{std::string{text}};
  std::size_t number = 0;
  try {
    for (std::string line; std::getline(lines, line);) {
      ++number;
      line = trim(line.substr(0, line.find('#')));
      if (!line.empty()) list.add(parse_host(line));
    }
  } catch (const InputError& error) {
    throw InputError{fmt::format("line {}: {}", number, error.what())};
  }
  if (list.hosts.empty()) throw InputError{"it names no host. Write a line like: node1 slots=8"};
  return std::move(list.hosts);
}

std::vector<ListedHost> read_hosts(const Options& flags) {
  if (flags.has("hostfile") && flags.has("host")) {
    flags.reject("host", "this conflicts with --hostfile. Give one of the two.");
  }
  const auto from_file = [](const std::string& path) {
    std::vector<ListedHost> hosts = parse_host_file(read_text_file(path));
    pass_on_logins(hosts);
    return hosts;
  };
  const auto from_list = [](const std::string& items) {
    HostList list;
    for (const std::string& item : split(items)) list.add(parse_host(item));
    if (list.hosts.empty()) throw InputError{"it names no host. Write it like a:8,b:8."};
    return list.hosts;
  };
  if (auto hosts = flags.get("hostfile", from_file)) return std::move(*hosts);
  if (auto hosts = flags.get("host", from_list)) return std::move(*hosts);
  return hosts_of_slurm_job();
}

}  // namespace fabscope
