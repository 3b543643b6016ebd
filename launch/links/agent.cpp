#include "launch/links/agent.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <future>
#include <thread>

#include "launch/links/neighbours.h"
#include "plugin/os/sysfs.h"
#include "plugin/transport/choice.h"
#include "plugin/transport/interfaces.h"

namespace fabscope::links {
namespace {

/// A packet's headers, with Ethernet's preamble and gap: those of RoCEv2 and of TCP are alike.
constexpr double header_bytes = 90;

}  // namespace

Agent::Agent(const Request& request, const Request::Host& host, int rail)
    : request_{request}, host_{host}, settings_{plugin::TransportSettings::from_environment()} {
  settings_.transport = request.transport;
  settings_.tcp_sockets = settings_.verbs.queue_pairs = 1;
  settings_.timestamps = false;
  transport_ = plugin::open_transport(settings_);
  if (rail >= std::ssize(transport_->devices())) {
    throw std::runtime_error{
        fmt::format("{} has no port for rail {}. See `fabscope doctor`.", host.name, rail)};
  }
  nic_ = {.rank = host.first_rank + rail, .rail = rail};
  identify();
  prober_.emplace(nic_.end.address, nic_.interface, is_tcp_);
  first_counters_ = counters();
}

void Agent::identify() {
  const plugin::Device& device = transport_->devices()[nic_.rail];
  const std::filesystem::path& folder = device.counters.rdma_port;
  is_tcp_ = folder.empty();
  is_infiniband_ = device.link == "InfiniBand";
  nic_.end = {host_.name, device.name};
  nic_.pci = std::filesystem::path{device.pci_path}.filename();
  // The lab's ports know nothing of their shapers.
  nic_.port_rate = host_.lab_namespace.empty()
                       ? static_cast<double>(device.line_rate_bits_per_s.value_or(0))
                       : request_.line_rate;
  nic_.line_rate = request_.line_rate > 0 ? request_.line_rate : nic_.port_rate;
  nic_.predicted_rate = nic_.line_rate * device.mtu / (device.mtu + header_bytes);
  if (!device.counters.interfaces.empty()) nic_.interface = device.counters.interfaces.front();
  reader_.emplace(device.counters);
  if (is_tcp_) {
    nic_.end.address = plugin::find_interfaces(settings_).chosen[nic_.rail].address.host();
  } else if (is_infiniband_) {
    nic_.end.address = plugin::read_line(folder / "lid");
  } else {
    const std::vector<plugin::Gid> gids = plugin::read_gids(folder);
    const plugin::Gid* gid = plugin::choose_gid(gids, true, settings_.verbs.gid);
    std::array<char, INET_ADDRSTRLEN> text{};
    if (gid && gid->family() == "IPv4")
      nic_.end.address = ::inet_ntop(AF_INET, &gid->bytes()[12], text.data(), text.size());
  }
}

std::map<std::string, double> Agent::counters() {
  std::map<std::string, double> all;
  for (std::size_t i = 0; const auto& value : reader_->read()) {
    if (value) all[reader_->names()[i]] = static_cast<double>(*value);
    ++i;
  }
  return all;
}

Nic Agent::describe() {
  Nic nic = nic_;
  nic.neighbour = lldp_neighbour(nic.interface, host_.lldp_socket);
  read_module(nic);
  for (const auto& [name, value] : counters()) {
    if (name.starts_with("fec_") || name == "symbol_errors" || name == "crc_errors")
      nic.numbers[name] = value - first_counters_[name];
  }
  return nic;
}

std::vector<Path> Agent::trace(const std::vector<Prober::Target>& targets) const {
  if (nic_.end.address.empty() || nic_.end.address.find(':') != std::string::npos)
    return std::vector<Path>(targets.size());
  if (!is_infiniband_) return prober_->trace(targets);
  const plugin::Device& device = transport_->devices()[nic_.rail];
  std::vector<Path> paths;
  paths.reserve(targets.size());
  for (const Prober::Target& target : targets)
    paths.push_back(infiniband_path(device.name, device.port, nic_.end.address, target.address));
  return paths;
}

nlohmann::json Agent::run(const std::vector<Prober::Target>& targets, bool has_flows) {
  const Seconds duration{request_.duration_s};
  std::vector<std::future<Echo>> probes;
  probes.reserve(targets.size());
  for (const Prober::Target& target : targets) {
    probes.push_back(std::async(std::launch::async, [&] {
      if (!has_flows) return Echo{0, prober_->lost(target)};
      std::this_thread::sleep_for(duration / 3);
      return Echo{prober_->delay_s(target, duration / 3)};
    }));
  }
  Delivery delivery;
  if (has_flows) {
    std::map<std::string, double> before = counters();
    delivery = ends_->run(duration);
    std::map<std::string, double> after = counters();
    for (const char* name :
         {"sequence_naks", "implied_naks", "ack_timeouts", "adaptive_retransmissions"})
      delivery.retransmissions += after[name] - before[name];
  }
  ends_.reset();
  std::vector<Echo> echoes(probes.size());
  std::ranges::transform(probes, echoes.begin(), &std::future<Echo>::get);
  return {{"delivery", delivery}, {"echoes", echoes}};
}

nlohmann::json Agent::obey(const nlohmann::json& order) {
  const std::string what = order.at("do");
  const auto targets = order.value("targets", std::vector<Prober::Target>{});
  if (what == "describe") return {{"nic", describe()}, {"is_infiniband", is_infiniband_}};
  if (what == "trace") return trace(targets);
  if (what == "run") return run(targets, order.at("has_flows"));
  if (what == "listen") {
    ends_.emplace(*transport_, nic_.rail, nic_.rank, nic_.line_rate);
    return order.contains("label") ? nlohmann::json(ends_->listen(order["label"]))
                                   : nlohmann::json{};
  }
  if (order.contains("label")) ends_->dial(order["label"], order.at("handle"));
  ends_->connect();
  return {};
}

}  // namespace fabscope::links
