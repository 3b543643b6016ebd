#include "analysis/analyzers/common/network.h"

#include <algorithm>

namespace fabscope {

static std::string kind_of(const Nic& device) { return device.driver + " " + device.model; }

void Network::add_rank(int rank, const trace::RankTrace& trace) {
  RankState& state = ranks_[rank];
  state.host = trace.text("host");
  state.gpus = std::max<std::int64_t>(trace.integer("gpus"), 1);
  hosts_[state.host].push_back(rank);
  if (const auto rate = trace.number("line_rate_bits_per_s"); rate > 0) given_ = rate;
  in_lab_ |= trace.text("line_rate_source") == "lab";
  for (const trace::DeviceRow& device : trace.devices) {
    const auto rate = static_cast<double>(device.line_rate_bits_per_s);
    state.devices.push_back({state.host, std::string{device.name}, std::string{device.driver},
                             std::string{device.firmware}, device.port, device.mtu,
                             rate > 0 ? std::optional{BitRate{rate}} : std::nullopt,
                             std::string{device.model}, std::string{device.link},
                             device.bonded_ports});
  }
  std::set<int> used;
  state.links.reserve(trace.connections.size());
  for (const trace::ConnectionRow& connection : trace.connections) {
    state.links.push_back({connection.device, connection.local != 0});
    any_local_ |= connection.local != 0;
    if (connection.device != trace::unknown) used.insert(connection.device);
  }
  for (const int index : used) {
    const Nic& device = state.devices[index];
    if (device.port_rate) ++port_rates_[kind_of(device)][device.port_rate->bits_per_s];
  }
}

double Network::expected_rate(const Nic& device) const {
  if (!device.port_rate) return 0;
  const auto& usual =
      *std::ranges::max_element(port_rates_.at(kind_of(device)), {}, [](const auto& entry) {
        return std::pair{entry.second, entry.first};
      });
  return std::max(usual.first, device.port_rate->bits_per_s);
}

void Network::finish() {
  // Ranks that can share NICs. On one host a given rate means a link each, as in the lab.
  std::vector<std::vector<int>> sharing;
  if (hosts() == 1 && given_) {
    for (const auto& entry : ranks_) sharing.push_back({entry.first});
  } else {
    for (const auto& entry : hosts_) sharing.push_back(entry.second);
  }
  std::vector<double> rates;
  for (const std::vector<int>& ranks : sharing) {
    assign_nics(ranks);
    share_rates(ranks, rates);
  }
  if (rates.empty() || (is_loopback() && !given_)) return;
  const auto [low, high] = std::ranges::minmax(rates);
  if (low > 0) range_ = {{low}, {high}};
}

void Network::assign_nics(const std::vector<int>& ranks) {
  const std::size_t first = nics_.size();
  std::map<std::pair<std::string, int>, int> known;
  for (const int rank : ranks) {
    RankState& state = ranks_[rank];
    for (Link& link : state.links) {
      if (link.device == trace::unknown || (link.local && (hosts() > 1 || in_lab_))) continue;
      const Nic& device = state.devices[link.device];
      const auto [entry, is_new] = known.try_emplace({device.name, device.port}, nics_.size());
      if (is_new) nics_.push_back({device, expected_rate(device)});
      link.nic = entry->second;
      if (state.nics.insert(entry->second).second) nics_[entry->second].nic.ranks.push_back(rank);
    }
  }
  for (std::size_t nic = first; given_ && nic < nics_.size(); ++nic) {
    // The ranks' rates are shared among the NICs in use. That overrates those if others idle, so
    // none is taken to be faster than its port.
    const double shared =
        *given_ * static_cast<double>(ranks.size()) / static_cast<double>(known.size());
    const double port = in_lab_ ? *given_ : nics_[nic].rate;
    nics_[nic].rate = port > 0 ? std::min(shared, std::max(port, *given_)) : shared;
  }
}

void Network::share_rates(const std::vector<int>& ranks, std::vector<double>& rates) {
  std::set<int> used;
  bool all_have_one = true;
  for (const int rank : ranks) {
    used.insert(ranks_[rank].nics.begin(), ranks_[rank].nics.end());
    all_have_one &= !ranks_[rank].nics.empty();
  }
  double total = 0;
  for (const int nic : used) total += nics_[nic].rate;
  const bool known = std::ranges::none_of(used, [&](int nic) { return nics_[nic].rate == 0; });

  for (const int rank : ranks) {
    double share = 0;
    for (const int nic : ranks_[rank].nics) {
      ranks_[rank].peak_rate += nics_[nic].rate;
      share += nics_[nic].rate / static_cast<double>(nics_[nic].nic.ranks.size());
    }
    // A rank with no NIC of its own sends through its neighbours', so they all share alike.
    if (!all_have_one) share = total / static_cast<double>(ranks.size());
    rates.push_back(given_.value_or(known ? share / static_cast<double>(ranks_[rank].gpus) : 0));
  }
}

std::vector<Nic> Network::nics() const {
  std::vector<Nic> all;
  all.reserve(nics_.size());
  for (const NicState& state : nics_) all.push_back(state.nic);
  return all;
}

std::optional<int> Network::nic_of(int rank, int connection) const {
  if (connection == trace::unknown) return std::nullopt;
  return ranks_.at(rank).links.at(connection).nic;
}

}  // namespace fabscope
