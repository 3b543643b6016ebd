#include "analysis/diagnosis/graph.h"

#include <fmt/format.h>

#include "workloads/input/text.h"

namespace fabscope::causes {
namespace {

/// Without its duration, a pause frame is taken for half of the longest: 65,535 x 512 bits.
double pause_ns(double us, double frames, const Link& link) {
  return us > 0 || link.bytes_per_ns == 0 ? 1e3 * us : frames * 65'535 * 32 / link.bytes_per_ns;
}

bool says(const SwitchCounter& counter, const char* word) {
  return folded(counter.series.counter).find(word) != std::string::npos;
}

bool counts_bytes(const SwitchCounter& counter) {
  return counter.quantity == SwitchQuantity::other && counter.rise &&
         (says(counter, "byte") || says(counter, "octet"));
}

}  // namespace

Graph::Graph(const Places& places, const Scenario* scenario, const Switches& switches)
    : places_{places}, scenario_{scenario} {
  for (int index = 0; const Port& port : places.ports()) {
    links_.insert(links_.end(), 2,
                  {"", "", index, port.bytes_per_ns > 0 ? 1 / port.wire_ns(1) : 0});
    // A name that fits several ports tells nothing.
    for (const std::string& name :
         {fmt::format("rank{}", port.owner), port.host, port.host + ":" + port.device}) {
      if (!ports_by_name_.try_emplace(name, index).second) ports_by_name_[name] = none;
    }
    ++index;
  }
  if (scenario && !links_.empty()) add_topology();
  for (const SwitchCounter& counter : switches.counters)
    switches_.insert(counter.series.switch_name);
  for (const SwitchCounter& counter : switches.counters) {
    if (const int link = link_at(counter); link != none) counters_.emplace_back(&counter, link);
  }
  for (int port = 0; port < std::ssize(places.ports()); ++port) leaves_.insert(leaf_of(port));
}

int Graph::add_cable(const std::string& lower, const std::string& upper, double bytes_per_ns) {
  const auto up = static_cast<int>(links_.size());
  by_ends_.insert({{{lower, upper}, up}, {{upper, lower}, up + 1}});
  links_.insert(links_.end(),
                {{lower, upper, none, bytes_per_ns}, {upper, lower, none, bytes_per_ns}});
  return up;
}

void Graph::add_topology() {
  const Topology& topology = scenario_->topology;
  for (std::size_t link = 0; link < links_.size(); link += 2) {
    if (const int rank = places_.ports()[link / 2].owner; rank < topology.ranks)
      links_[link].to = links_[link + 1].from = topology.ends_of(Topology::nic_link(rank))[1];
  }
  const double line_rate = topology.line_rate ? topology.line_rate->bits_per_s / 8e9 /
                                                    (1 + places_.ports()[0].headers.value_or(0))
                                              : links_[0].bytes_per_ns;
  const std::size_t offset = links_.size() - topology.first_link(1);
  for (std::size_t link = topology.first_link(1); link < topology.links(); link += 2) {
    const auto [lower, upper] = topology.ends_of(link);
    add_cable(lower, upper, line_rate * topology.capacity[link < topology.first_link(2) ? 1 : 2]);
  }
  if (!scenario_->paths) return;
  std::map<std::pair<int, int>, std::map<std::size_t, double>> weights;
  for (const auto& [ranks, ways] : scenario_->paths->by_pair) {
    const int sender = topology.sender_for(ranks.first, ranks.second);
    const int up = topology.leaf_of(sender), down = topology.leaf_of(ranks.second);
    auto& own = weights[{sender, ranks.second}];
    for (const auto& [spine, core, weight] : ways) {
      own[0] += weight;
      own[topology.leaf_link(up, spine)] += weight;
      own[topology.leaf_link(down, spine) + 1] += weight;
      if (topology.pod_of(up) == topology.pod_of(down)) continue;
      own[topology.core_link(topology.pod_of(up), spine, core)] += weight;
      own[topology.core_link(topology.pod_of(down), spine, core) + 1] += weight;
    }
  }
  for (const auto& [ranks, own] : weights) {
    for (const auto& [link, weight] : own) {
      if (link > 0) paths_[ranks].push_back({static_cast<int>(link + offset), weight / own.at(0)});
    }
  }
}

int Graph::link_at(const SwitchCounter& counter) {
  const std::string& name = counter.series.switch_name;
  if (const auto known = by_ends_.find({name, counter.peer}); known != by_ends_.end())
    return known->second;
  if (const auto port = ports_by_name_.find(counter.peer); port != ports_by_name_.end()) {
    if (port->second == none) return none;
    links_[2L * port->second].to = links_[2L * port->second + 1].from = name;
    return 2 * port->second + 1;
  }
  return switches_.contains(counter.peer)
             ? add_cable(std::min(name, counter.peer), std::max(name, counter.peer), 0) +
                   (name > counter.peer)
             : none;
}

void Graph::find_slow_drains(const SwitchTelemetry& telemetry, Interval run) {
  // Of a link's classes, and of its two ends, those that counted most.
  std::map<int, const SwitchCounter*> queues, bytes;
  for (const auto& [counter, out] : counters_) {
    if (!counter->phase.empty()) continue;
    const int link = counter->series.direction == "rx" ? out ^ 1 : out;
    if (counts_bytes(*counter)) {
      const SwitchCounter*& most = bytes[link];
      if (!most || counter->rise->at_least > most->rise->at_least) most = counter;
    } else if (counter->quantity == SwitchQuantity::queue && counter->level &&
               counter->level->backlogged > 0) {
      const SwitchCounter*& most = queues[link];
      if (!most || counter->level->backlogged > most->level->backlogged) most = counter;
    }
  }
  for (const auto& [link, queue] : queues) {
    if (!bytes.contains(link) || links_[link].bytes_per_ns == 0) continue;
    links_[link].slow_drain =
        find_slow_drain(telemetry.series.at(queue->series),
                        telemetry.series.at(bytes[link]->series), links_[link].bytes_per_ns, run);
  }
}

std::span<const Graph::Hop> Graph::path(int tx, int rx) const {
  const auto found = paths_.find({places_.ports()[tx].owner, places_.ports()[rx].owner});
  return found == paths_.end() ? std::span<const Hop>{} : found->second;
}

std::optional<bool> Graph::is_oversubscribed() const {
  if (!scenario_) return std::nullopt;
  const Topology& shape = scenario_->topology;
  return shape.capacity[1] * shape.spines < 0.99 * shape.ranks_per_leaf ||
         (shape.tiers() > 2 && shape.capacity[2] * shape.cores_per_spine <
                                   0.99 * shape.capacity[1] * shape.leaves_per_pod);
}

std::vector<LinkSignals> Graph::signals(const std::string& phase,
                                        const std::vector<Signals>& ports) const {
  std::vector<LinkSignals> all(links_.size());
  // A phase that the readings cannot tell from its neighbours takes the whole run's.
  std::map<SwitchSeries, std::pair<const SwitchCounter*, int>> chosen;
  for (const auto& entry : counters_) {
    const SwitchCounter& counter = *entry.first;
    if (counter.phase.empty() ||
        (counter.phase == phase && (counter.level || (counter.rise && counter.rise->estimate))))
      chosen[counter.series] = entry;
  }
  std::vector<double> pause_frames(all.size());
  for (const auto& [series, entry] : chosen) {
    const auto [counter, out] = entry;
    const int link = series.direction == "rx" ? out ^ 1 : out;
    const double rise =
        counter->rise ? counter->rise->at_most.value_or(counter->rise->at_least) : 0;
    LinkSignals& own = all[link];
    all[out].is_of_switch = true;
    switch (counter->quantity) {
      case SwitchQuantity::pauses:
        pause_frames[link ^ 1] += rise;
        all[link ^ 1].is_held_known = true;
        break;
      case SwitchQuantity::pause_time:
        all[link ^ 1].held_ns += says(*counter, "us") ? 1e3 * rise : 0;
        all[link ^ 1].is_held_known |= says(*counter, "us");
        break;
      case SwitchQuantity::drops: own.drops += rise; break;
      case SwitchQuantity::ecn_marks: own.marks += rise; break;
      case SwitchQuantity::errors:
        own.errors += rise;
        all[link ^ 1].errors += series.direction.empty() ? rise : 0;
        break;
      case SwitchQuantity::queue:
        if (!counter->level) break;
        own.queue_bytes = std::max(own.queue_bytes, counter->level->max);
        own.interval = counter->interval;
        own.backlog_ns = std::max(own.backlog_ns, counter->level->backlogged * counter->coverage *
                                                      counter->duration.count() * 1e9);
        break;
      case SwitchQuantity::other:
        if (counts_bytes(*counter)) own.bytes = std::max(own.bytes, rise);
        if (says(*counter, "wait"))
          std::tie(own.held_ns, own.is_held_known) = std::pair{own.held_ns + rise, true};
        if (says(*counter, "watchdog")) own.watchdog_trips += rise;
        if (says(*counter, "link_down") || says(*counter, "linkdown") ||
            says(*counter, "carrier_trans"))
          own.downs = all[link ^ 1].downs = rise;
    }
  }
  for (std::size_t link = 0; link < all.size(); ++link)
    all[link].held_ns = pause_ns(all[link].held_ns / 1e3, pause_frames[link], links_[link]);
  for (std::size_t port = 0; port < ports.size(); ++port) {
    const Signals& nic = ports[port];
    LinkSignals &tx = all[2 * port], &rx = all[2 * port + 1];
    if (nic.is_lossless) tx.held_ns = 0;
    tx.held_ns +=
        nic.wait_ticks + pause_ns(nic.pause_received_us, nic.pauses_received, links_[2 * port]);
    rx.held_ns =
        std::max(rx.held_ns, pause_ns(nic.pause_sent_us, nic.pauses_sent, links_[2 * port]));
    if (!rx.is_of_switch) rx.marks = nic.marks;
    rx.errors += nic.receive_errors;
    tx.downs = rx.downs = std::max(rx.downs, nic.link_downs);
  }
  return all;
}

Finding Graph::finding_at(Cause cause, const std::vector<int>& links) const {
  const Link& up = links_[links[0] & ~1];
  Finding finding = up.port == none
                        ? Finding{.cause = cause, .link = {up.from, up.to}}
                        : places_.finding_at(cause, places_.ports()[up.port].owner, up.port);
  finding.direction = links[0] % 2 == 0 ? "tx" : "rx";
  for (const int link : links) {
    if (link % 2 != links[0] % 2) finding.direction = "both";
    if (link / 2 != links[0] / 2) finding.ranks.push_back(places_.ports()[link / 2].owner);
  }
  return finding;
}

std::vector<Cable> Graph::cables() const {
  std::vector<Cable> all;
  for (std::size_t link = 0; link < links_.size(); link += 2) {
    const Link& up = links_[link];
    const Port* port = up.port == none ? nullptr : &places_.ports()[up.port];
    all.push_back(port ? Cable{port->host, up.to, port->owner, port->device}
                       : Cable{up.from, up.to});
  }
  return all;
}

}  // namespace fabscope::causes
