#include "analysis/hosts/links/survey.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace fabscope::links {
namespace {

constexpr int max_attempts = 4, max_passes = 5, max_replans = 4;
/// Fewer are what a stalled CPU makes TCP send again.
constexpr double min_retransmissions = 3;

// What a route's doubt is made of, the gravest first.
constexpr int for_failing_link = 1000, for_unknown_path = 500, for_narrow_path = 200,
              for_way_back = 100, for_uplinks = 10;

}  // namespace

/// What a round has taken so far.
struct Survey::Plan {
  std::set<int> links;
  std::set<std::string> leaves_with_unknown_paths;
};

Survey::Survey(Fabric& fabric, const Settings& settings,
               const std::function<void(std::string)>& say)
    : marks{settings.marks},
      routes{fabric, settings.cabling},
      fabric_{fabric},
      max_flows_{settings.max_flows} {
  routes.discover();
  for (std::vector<int> links; !(links = needy()).empty();) {
    std::vector<Load> loads = plan_round(links);
    if (loads.empty()) break;
    run(std::move(loads));
    judge();
    say(fmt::format("round {}: {} of {} links have passed", ++rounds, passed_.size(),
                    2 * wiring().cables.size()));
  }
  if (!failing_.empty()) run_with_echoes({});
}

bool Survey::is_lossy(const Delivery& delivery) const {
  return delivery.retransmissions >= min_retransmissions &&
         delivery.retransmissions > marks.link_loss * delivery.packets;
}

double Survey::of_peers(int link, const Reading& reading) const {
  const double usual = usual_share_[!wiring().is_of_nic(link / 2)];
  return usual > 0 ? reading.share / usual : 0;
}

bool Survey::passes(int link, const Reading& reading) const {
  return reading.share > 0 && !is_lossy(reading.sum) &&
         of_peers(link, reading) >= marks.link_of_peers &&
         (!reading.is_predicted || reading.share >= marks.link_of_predicted);
}

const Reading* Survey::best(int link) const {
  const auto own = readings.find(link);
  if (own == readings.end()) return nullptr;
  return &*std::ranges::max_element(own->second, {}, [&](const Reading& each) {
    return std::pair{passes(link, each), each.share};
  });
}

/// A slow uplink slows those that share its paths, so the peers are the upper quartile.
void Survey::judge() {
  std::array<std::vector<double>, 2> shares;
  for (const auto& [link, own] : readings)
    shares[!wiring().is_of_nic(link / 2)].push_back(
        std::ranges::max_element(own, {}, &Reading::share)->share);
  for (const int kind : {0, 1}) {
    std::ranges::sort(shares[kind]);
    if (!shares[kind].empty()) usual_share_[kind] = shares[kind][3 * shares[kind].size() / 4];
    if (wiring().nics[0].predicted_rate > 0) usual_share_[kind] = std::min(usual_share_[kind], 1.0);
  }
  failing_ = passed_ = {};
  for (const auto& entry : readings)
    (passes(entry.first, *best(entry.first)) ? passed_ : failing_).insert(entry.first);
}

double Survey::least_rate(const Route& route) const {
  double least = HUGE_VAL;
  for (const int link : route.uplinks) {
    if (const double rate = wiring().cables[link / 2].rate; rate > 0) least = std::min(least, rate);
  }
  return least;
}

int Survey::doubt(const Route& route, int link) const {
  // A NIC's few tries are not spent on uplinks that have yet to pass.
  const bool is_nics_retry = wiring().is_of_nic(link / 2) && fails(link);
  const auto is_bad = [&](int other) {
    return other != link && (is_nics_retry ? !passed_.contains(other) : fails(other));
  };
  const int failing = static_cast<int>(std::ranges::count_if(route.uplinks, is_bad)) +
                      is_bad(2 * route.flow.from) + is_bad(2 * route.flow.to + 1);
  const bool has_bad_way_back =
      route.is_way_back_silent ||
      (route.way_back && std::ranges::any_of(*route.way_back, [&](int back) {
         return fails(back) && back / 2 != link / 2;
       }));
  const auto known = wiring().uplinks.find(wiring().leaf_of(route.flow.from));
  const bool is_needlessly_blind =
      !route.is_known && known != wiring().uplinks.end() && !known->second.empty();
  return for_failing_link * (failing + is_needlessly_blind) + for_unknown_path * !route.is_known +
         for_narrow_path * (least_rate(route) < wiring().cables[link / 2].rate) +
         for_way_back * has_bad_way_back + for_uplinks * !route.uplinks.empty();
}

/// Those that have not passed, and have a try left. If one has no good route, it looks for more.
std::vector<int> Survey::needy() {
  std::vector<int> links;
  for (int link = 0; link < 2 * std::ssize(wiring().cables); ++link) {
    if (!passed_.contains(link) && attempts_[link] < max_attempts) links.push_back(link);
  }
  const auto lacks_routes = [&](int link) {
    const Load load = load_for(link, {});
    return load.routes.empty() || load.routes.size() < most_flows_[link] ||
           doubt(*load.routes[0], link) >= for_way_back;
  };
  if (routes.passes < max_passes && std::ranges::any_of(links, lacks_routes)) {
    routes.discover();
    if (rounds == 0) return needy();
  }
  std::ranges::stable_sort(links, {}, [&](int link) { return attempts_[link]; });
  return links;
}

/// As many as its rate takes, or else its share of a leaf's NICs.
std::size_t Survey::flows_to_fill(int link) const {
  const Cable& cable = wiring().cables[link / 2];
  const auto leaf = wiring().uplinks.find(cable.ends[0].name);
  double flows = 1;
  if (cable.rate > 0 && wiring().nics[0].line_rate > 0) {
    flows = cable.rate / wiring().nics[0].line_rate;
  } else if (leaf != wiring().uplinks.end() && !leaf->second.empty()) {
    flows = static_cast<double>(wiring().leaves.at(leaf->first).size()) /
            static_cast<double>(leaf->second.size());
  }
  return wiring().is_of_nic(link / 2) ? 1 : static_cast<std::size_t>(std::ceil(flows - 0.01));
}

/// Empty if the plan has no room for the best load that there is.
Load Survey::load_for(int link, const Plan& plan) {
  std::vector<std::pair<int, Route*>> all;
  for (Route* route : routes.across(link)) {
    if (!route->is_used) all.emplace_back(doubt(*route, link), route);
  }
  if (all.empty()) return {};
  const int least = std::ranges::min(all).first;
  std::erase_if(all, [&](const auto& each) { return each.first > least; });
  // Those that also try what has not been tried come first.
  std::ranges::stable_sort(all, {}, [&](const auto& each) {
    int tried = 0;
    for (const int other : each.second->uplinks)
      tried += readings.contains(other) + attempts_[other];
    return tried;
  });
  const std::size_t wanted = flows_to_fill(link);
  const auto gather = [&](const Plan& taken) {
    std::map<std::vector<int>, Load> by_path;
    Load fullest;
    for (const auto& [doubts, route] : all) {
      const Flow& flow = route->flow;
      Load& load = by_path[route->uplinks];
      const auto is_taken = [&](int other) { return taken.links.contains(other); };
      if (is_taken(2 * flow.from) || is_taken(2 * flow.to + 1) ||
          std::ranges::any_of(route->uplinks, is_taken) ||
          (!route->is_known &&
           taken.leaves_with_unknown_paths.contains(wiring().leaf_of(flow.from))) ||
          std::ranges::any_of(load.routes, [&](const Route* other) {
            return other->flow.from == flow.from || other->flow.to == flow.to;
          }))
        continue;
      load.routes.push_back(route);
      if (load.routes.size() > fullest.routes.size()) fullest = {load.routes, link};
      if (load.routes.size() == wanted) break;
    }
    return fullest;
  };
  const Load load = gather(plan);
  return load.routes.size() == wanted || load.routes.size() == gather({}).routes.size() ? load
                                                                                        : Load{};
}

std::vector<Load> Survey::plan_round(const std::vector<int>& links) {
  for (int replans = 0;; ++replans) {
    Plan plan;
    std::vector<Load> loads;
    std::vector<Route*> chosen;
    for (const int link : links) {
      // One direction's queue would delay the other's acknowledgements.
      if (plan.links.contains(link) || (attempts_[link] > 0 && plan.links.contains(link ^ 1)))
        continue;
      const Load load = load_for(link, plan);
      if (load.routes.empty() ||
          (!chosen.empty() && std::ssize(chosen) + std::ssize(load.routes) > max_flows_))
        continue;
      for (Route* route : load.routes) {
        chosen.push_back(route);
        plan.links.insert({2 * route->flow.from, 2 * route->flow.to + 1});
        plan.links.insert(route->uplinks.begin(), route->uplinks.end());
        if (!route->is_known)
          plan.leaves_with_unknown_paths.insert(wiring().leaf_of(route->flow.from));
      }
      loads.push_back(load);
    }
    const bool has_learnt = routes.trace_back(chosen);
    const bool is_doubtful =
        !failing_.empty() || std::ranges::any_of(chosen, &Route::is_way_back_silent);
    if (!has_learnt || !is_doubtful || replans == max_replans) return loads;
  }
}

Round Survey::run_with_echoes(const std::vector<Flow>& flows) {
  std::vector<int> cables;
  std::vector<Flow> probed;
  for (const auto& [cable, flow] : routes.up_by) {
    if (!fails(2 * cable) && !fails(2 * cable + 1)) continue;
    cables.push_back(cable);
    probed.push_back(flow);
  }
  Round round = fabric_.run(flows, probed);
  for (std::size_t i = 0; i < round.echoes.size(); ++i) {
    Echo& echo = echoes[cables[i]];
    if (flows.empty()) echo.lost = round.echoes[i].lost;
    echo.delay_s = std::max(echo.delay_s, round.echoes[i].delay_s);
  }
  return round;
}

void Survey::add_reading(int link, const Load& load, std::size_t first, std::size_t count) {
  Reading reading{&load, {}, 0, false, load.routes[first]->uplinks};
  double predicted = 0;
  for (std::size_t i = first; i < first + count; ++i) {
    const Flow& flow = load.routes[i]->flow;
    reading.sum.bits_per_s += load.deliveries[i].bits_per_s;
    reading.sum.packets += load.deliveries[i].packets;
    reading.sum.retransmissions += load.deliveries[i].retransmissions;
    predicted +=
        std::min(wiring().nics[flow.from].predicted_rate, wiring().nics[flow.to].predicted_rate);
    reading.links.insert(reading.links.end(), {2 * flow.from, 2 * flow.to + 1});
  }
  reading.is_predicted = predicted > 0;
  const Nic& sender = wiring().nics[load.routes[first]->flow.from];
  const bool is_of_nic = wiring().is_of_nic(link / 2);
  for (const int uplink : is_of_nic ? std::vector<int>{} : load.routes[first]->uplinks) {
    const double rate = wiring().cables[uplink / 2].rate;
    reading.is_predicted &= rate > 0;
    if (rate > 0 && predicted > 0)
      predicted = std::min(predicted, rate * sender.predicted_rate / sender.line_rate);
  }
  reading.is_partial =
      predicted * sender.line_rate <
      marks.link_of_predicted * wiring().cables[link / 2].rate * sender.predicted_rate;
  reading.share = reading.sum.bits_per_s / (predicted > 0 ? predicted : static_cast<double>(count));
  readings[link].push_back(std::move(reading));
}

void Survey::run(std::vector<Load> loads) {
  std::vector<Flow> flows;
  for (const Load& load : loads) {
    for (const Route* route : load.routes) flows.push_back(route->flow);
  }
  const Round round = run_with_echoes(flows);
  for (auto next = round.deliveries.begin(); Load & made : loads) {
    Load& load = loads_.emplace_back(std::move(made));
    ++attempts_[load.target];
    for (Route* route : load.routes) {
      // A second flow with the same ports would meet the first one's remains.
      route->is_used = fabric_.routes_by_label();
      load.deliveries.push_back(*next++);
    }
    // What may have lost its acknowledgements tells nothing of its own links.
    const auto is_void = [&](const Route* route) {
      const auto index = std::ranges::find(load.routes, route) - load.routes.begin();
      return route->is_way_back_silent && load.deliveries[index].bits_per_s == 0;
    };
    if (std::ranges::any_of(load.routes, is_void)) continue;
    const double room = least_rate(*load.routes[0]);
    if (!wiring().is_of_nic(load.target / 2)) {
      for (const int link : load.routes[0]->uplinks) {
        // A narrower path, or fewer flows than it has had, could pass a link without filling it.
        std::size_t& most = most_flows_[link];
        if (load.routes.size() < most ||
            (link != load.target && room < wiring().cables[link / 2].rate))
          continue;
        add_reading(link, load, 0, most = load.routes.size());
      }
    }
    for (std::size_t i = 0; i < load.routes.size(); ++i) {
      for (const int link : {2 * load.routes[i]->flow.from, 2 * load.routes[i]->flow.to + 1}) {
        if (room >= 0.99 * static_cast<double>(load.routes.size()) * wiring().cables[link / 2].rate)
          add_reading(link, load, i, 1);
      }
    }
  }
}

double Survey::uplink_share() const {
  double least = 1;
  for (const auto& [leaf, cables] : wiring().uplinks) {
    const std::vector<int>& nics = wiring().leaves.at(leaf);
    const Nic& nic = wiring().nics[nics[0]];
    double sum = 0;
    for (const int cable : cables) {
      const Reading* reading = best(2 * cable);
      if (const double rate = wiring().cables[cable].rate; rate > 0 && nic.line_rate > 0) {
        sum += rate / nic.line_rate;
      } else {
        sum +=
            reading && !fails(2 * cable) ? reading->sum.bits_per_s / nic.predicted_rate : HUGE_VAL;
      }
    }
    if (!cables.empty()) least = std::min(least, sum / static_cast<double>(nics.size()));
  }
  return least;
}

}  // namespace fabscope::links
