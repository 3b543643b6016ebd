#include "analysis/hosts/links/blame.h"

#include <fmt/format.h>

#include <algorithm>
#include <span>

#include "analysis/render/format.h"

namespace fabscope::links {
namespace {

/// What a probe must show of one cable, and so many times what it shows of the others.
constexpr double min_delay_s = 0.003, min_lost = 3, min_times_others = 3;
/// Of the NICs, so many must be on their rail's leaves for the fabric to be taken for one of rails.
constexpr double min_on_own_rail = 0.75;

constexpr const char* replace_it =
    "Reseat and clean both ends, or replace the cable and its modules. If that does not help, "
    "check both ports' speed and FEC, and a NIC's PCIe link.";

std::string name_of(const End& end) { return end.name + (end.port.empty() ? "" : " " + end.port); }

/// The one whose own probes were held up or lost, if one stands out. It goes to the front.
bool pick_by_echoes(std::vector<int>& cables, const Survey& survey) {
  for (const bool by_loss : {true, false}) {
    const auto sign = [&](int cable) {
      const auto echo = survey.echoes.find(cable);
      if (echo == survey.echoes.end()) return HUGE_VAL;
      return by_loss ? echo->second.lost / min_lost : echo->second.delay_s / min_delay_s;
    };
    std::ranges::stable_sort(cables, std::greater{}, sign);
    if (std::isfinite(sign(cables[0])) &&
        sign(cables[0]) >= std::max(1.0, min_times_others * sign(cables[1])))
      return true;
  }
  return false;
}

Blame describe(int cable, const Survey& survey) {
  std::vector<const Reading*> failed;
  for (const int link : {2 * cable, 2 * cable + 1}) {
    if (survey.fails(link)) failed.push_back(survey.best(link));
  }
  const Reading& worst = *std::ranges::min(failed, {}, &Reading::share);
  const int link = 2 * cable + (&worst != survey.best(2 * cable));
  // A slow link's queue makes TCP send a few packets again now and then. Loss does so in most
  // loads.
  const bool is_lossy = std::ranges::any_of(std::array{2 * cable, 2 * cable + 1}, [&](int own) {
    if (!survey.fails(own)) return false;
    const std::vector<Reading>& all = survey.readings.at(own);
    const auto has_loss = [&](const Reading& each) { return survey.is_lossy(each.sum); };
    return 2 * std::ranges::count_if(all, has_loss) > std::ssize(all);
  });
  const std::string tries = counted(std::ssize(survey.readings.at(link)), "load");
  const std::string name = links::name_of(survey.wiring().cables[cable].ends);
  Blame blame{
      "slow_link",
      cable,
      name + " is slow",
      fmt::format("At best, in {}, it carried {}: {}{} of its peers' rate.", tries,
                  quantity(worst.sum.bits_per_s, "bit/s"),
                  worst.is_predicted ? percent(worst.share) + " of the predicted, and " : "",
                  percent(survey.of_peers(link, worst))),
      replace_it,
      failed.size() == 2 ? "both"
      : link % 2         ? "rx"
                         : "tx"};
  if (worst.share == 0) {
    std::tie(blame.cause, blame.summary) = std::pair{"link_down", name + " carries nothing"};
    blame.evidence = fmt::format("Nothing arrived in {}.", tries);
  } else if (is_lossy) {
    Delivery sum;
    for (const int own : {2 * cable, 2 * cable + 1}) {
      for (const Reading& each :
           survey.fails(own) ? survey.readings.at(own) : std::vector<Reading>{}) {
        sum.packets += each.sum.packets;
        sum.retransmissions += each.sum.retransmissions;
      }
    }
    std::tie(blame.cause, blame.summary) = std::pair{"packet_loss", name + " loses packets"};
    blame.evidence = fmt::format("Its senders retransmitted {:.0f} times in {:.0f} packets. {}",
                                 sum.retransmissions, sum.packets, blame.evidence);
  }
  const std::vector<Cable>& cables = survey.wiring().cables;
  const std::string& upper = cables[cable].ends[1].name;
  int all = 0, failing = 0;
  for (int other = 0; other < std::ssize(cables); ++other) {
    if (cables[other].ends[1].name != upper || upper.empty()) continue;
    ++all;
    failing += survey.fails(2 * other) || survey.fails(2 * other + 1);
  }
  if (blame.cause == "slow_link" && survey.of_peers(link, worst) >= survey.marks.link_of_peers) {
    blame.action = fmt::format(
        "Its peers are as slow. So first check that it is meant for {}, as the cabling file or the "
        "line rate says, and that its ports are set to that.",
        to_text(BitRate{cables[cable].rate}));
  } else if (all > 2 && failing == all) {
    blame.action = fmt::format("Check {} first: all {} cables up to it fell short. {}", upper, all,
                               replace_it);
  }
  return blame;
}

/// The fewest cables that lie on the paths of all the loads that fell short.
void blame_failing(const Survey& survey, std::vector<Blame>& blames) {
  std::vector<std::vector<int>> suspects;
  for (const auto& [link, readings] : survey.readings) {
    for (const Reading& reading : survey.fails(link) ? readings : std::vector<Reading>{}) {
      std::set<int> cables;
      for (const int other : reading.links) {
        if (survey.fails(other)) cables.insert(other / 2);
      }
      suspects.emplace_back(cables.begin(), cables.end());
    }
  }
  while (!suspects.empty()) {
    std::map<int, int> loads;
    for (const std::vector<int>& each : suspects) {
      for (const int cable : each) ++loads[cable];
    }
    std::vector<int> cables =
        std::ranges::min(suspects, {}, [](const auto& each) { return each.size(); });
    if (cables.size() > 1 && pick_by_echoes(cables, survey)) cables.resize(1);
    const int most = loads[std::ranges::max(cables, {}, [&](int cable) { return loads[cable]; })];
    std::erase_if(cables, [&](int cable) { return loads[cable] < most; });
    blames.push_back(describe(cables[0], survey));
    blames.back().rivals.assign(cables.begin() + 1, cables.end());
    std::erase_if(suspects,
                  [&](const auto& each) { return std::ranges::count(each, cables[0]) > 0; });
  }
}

/// Uplinks that no probe went up, though the cabling file or the other leaves have them.
void blame_missing(const Survey& survey, std::vector<Blame>& blames) {
  const Wiring& wiring = survey.wiring();
  const auto missing = [&](const std::string& leaf, int cable, const std::string& summary) {
    const auto [paths, silent] = survey.routes.paths_and_silent.at(leaf);
    blames.push_back({"link_down",
                      cable,
                      summary,
                      fmt::format("None of {} paths from {} took it, and {} ended after the leaf.",
                                  paths, leaf, silent),
                      replace_it,
                      "both",
                      {},
                      leaf});
  };
  std::set<Plug> seen_up;
  for (const Cable& each : wiring.cables) {
    if (each.is_seen[0] && !each.ends[0].port.empty()) seen_up.insert(plug_of(each.ends[0]));
  }
  std::set<std::string> planned;
  for (int cable = 0; cable < std::ssize(wiring.cables); ++cable) {
    const Cable& own = wiring.cables[cable];
    const auto& ends = own.ends;
    const auto traced = survey.routes.paths_and_silent.find(ends[0].name);
    if (wiring.is_of_nic(cable) || !own.is_planned ||
        traced == survey.routes.paths_and_silent.end())
      continue;
    planned.insert(ends[0].name);
    // Where no switch above the leaves answers at all, silence tells nothing.
    if (own.is_seen[0] || traced->second[0] == 0 || survey.routes.up_by.empty()) continue;
    // Its port is up, and leads elsewhere. That is miswiring.
    if (seen_up.contains(plug_of(ends[0]))) continue;
    // With two leaves, routing gives up both their cables to a spine when one goes down.
    const auto twin = std::ranges::find_if(blames, [&](const Blame& other) {
      return wiring.leaves.size() == 2 && other.leaf != ends[0].name &&
             wiring.cables[other.cable].ends[1].name == ends[1].name;
    });
    if (twin == blames.end()) {
      missing(ends[0].name, cable, links::name_of(ends) + " carries nothing");
    } else {
      twin->rivals.push_back(cable);
    }
  }
  std::vector<std::size_t> counts;
  counts.reserve(wiring.uplinks.size());
  for (const auto& entry : wiring.uplinks) counts.push_back(entry.second.size());
  std::ranges::sort(counts);
  for (const auto& [leaf, cables] : wiring.uplinks) {
    const auto listed = wiring.nameless_uplinks.find(short_name(leaf));
    const bool is_listed = listed != wiring.nameless_uplinks.end();
    const std::size_t usual = is_listed ? listed->second.size() : counts[counts.size() / 2];
    if (cables.size() >= usual || planned.contains(leaf) || survey.routes.up_by.empty() ||
        survey.routes.paths_and_silent.at(leaf)[0] == 0)
      continue;
    missing(leaf, none,
            fmt::format("{} has {} that carry traffic, and {} {}", leaf,
                        counted(std::ssize(cables), "uplink"),
                        is_listed ? "the cabling file has" : "most leaves have", usual));
    blames.back().action =
        "Look for the uplink that is down or drops everything. Give --cabling with addresses to "
        "have it named.";
  }
}

void blame_cabling(const Wiring& wiring, std::vector<Blame>& blames) {
  constexpr const char* move_it = "Move the cable, or correct the cabling file.";
  const std::span of_nics{wiring.cables.data(), wiring.nics.size()};
  const bool has_other_names =
      std::ranges::none_of(of_nics, &Cable::is_planned) &&
      std::ranges::any_of(of_nics, [](const Cable& each) { return each.other_nic.has_value(); });
  const bool has_known_leaf = std::ranges::any_of(wiring.leaves, [&](const auto& each) {
    return wiring.nameless_uplinks.contains(short_name(each.first));
  });
  if (has_other_names || (wiring.has_cabling && !has_known_leaf &&
                          std::ranges::none_of(wiring.cables, &Cable::is_planned))) {
    blames.push_back(
        {"miswired", none, "the cabling file has none of the NICs that were found",
         fmt::format("It has no {}, for instance.", name_of(wiring.nics[0].end)),
         "Name the hosts in it as the host file does, and their NICs as the hosts do."});
  }
  std::set<std::string> planned;
  for (int cable = 0; cable < std::ssize(wiring.cables); ++cable) {
    const Cable& own = wiring.cables[cable];
    const bool is_of_nic = wiring.is_of_nic(cable);
    if (own.is_planned && !is_of_nic) planned.insert(own.ends[0].name);
    if (own.planned) {
      blames.push_back(
          {"miswired", cable,
           fmt::format("{} is cabled to {}, and should be to {}", name_of(own.ends[!is_of_nic]),
                       is_of_nic ? name_of(own.ends[1]) : own.found_at, name_of(*own.planned)),
           is_of_nic ? "The switch says so, against the cabling file."
                     : "Probes from that leaf reached its address.",
           move_it});
    } else if (own.other_nic && !has_other_names) {
      blames.push_back({"miswired", cable,
                        fmt::format("{} is cabled to {}, and should be to {}", name_of(own.ends[1]),
                                    name_of(own.ends[0]), name_of(*own.other_nic)),
                        "The switch says so, against the cabling file.", move_it});
    } else if (!own.is_planned && !is_of_nic && planned.contains(own.ends[0].name)) {
      blames.push_back({"miswired", cable, links::name_of(own.ends) + " is not in the cabling file",
                        "Probes took it.", move_it});
    }
  }
}

/// Ports that report less than their rows. If one also fell short, that says why. Most of them are
/// one finding, which comes first.
void blame_speeds(const Wiring& wiring, std::vector<Blame>& blames) {
  std::vector<Blame> found;
  for (int nic = 0; nic < std::ssize(wiring.nics); ++nic) {
    const Cable& cable = wiring.cables[nic];
    const double rate = wiring.nics[nic].port_rate;
    if (cable.planned_rate == 0) continue;
    std::erase_if(blames, [&](const Blame& each) {
      return each.cable == nic && each.cause == "slow_link" && rate < cable.rate;
    });
    found.push_back(
        {"slow_link", nic,
         fmt::format("{} runs at {}, and should at {}", name_of(cable.ends[0]),
                     to_text(BitRate{rate}), to_text(BitRate{cable.planned_rate})),
         "The port reports the first speed, and its row in the cabling file has the second.",
         "Check the speed and breakout that both ports are set to, and the cable's rating. "
         "Or correct the cabling file.",
         "both"});
  }
  if (2 * found.size() > wiring.nics.size()) {
    found[0].summary = fmt::format("{} of the {} NICs are slower than the cabling file says: {}",
                                   found.size(), wiring.nics.size(), found[0].summary);
    found[0].cable = none;
    found.resize(1);
  }
  blames.insert(blames.begin(), found.begin(), found.end());
}

/// With no word of the file on a NIC: it is on a leaf that serves another rail.
void blame_rails(const Wiring& wiring, std::vector<Blame>& blames) {
  std::vector<Blame> strays;
  double on_own_rail = 0;
  for (const auto& [leaf, nics] : wiring.leaves) {
    std::map<int, std::size_t> rails;
    for (const int nic : nics) ++rails[wiring.nics[nic].rail];
    const auto [rail, count] =
        *std::ranges::max_element(rails, {}, [](const auto& each) { return each.second; });
    if (2 * count <= nics.size()) continue;
    on_own_rail += static_cast<double>(count);
    for (const int nic : nics) {
      const Cable& cable = wiring.cables[nic];
      if (wiring.nics[nic].rail == rail || cable.is_planned) continue;
      strays.push_back(
          {"miswired", nic,
           fmt::format("{} is of rail {}, and is cabled to {}, which serves rail {}",
                       name_of(cable.ends[0]), wiring.nics[nic].rail, name_of(cable.ends[1]), rail),
           fmt::format("{} of that leaf's {} NICs are of rail {}.", count, nics.size(), rail),
           "Move the cable to its own rail's leaf."});
    }
  }
  if (on_own_rail >= min_on_own_rail * static_cast<double>(wiring.nics.size()))
    std::ranges::move(strays, std::back_inserter(blames));
}

}  // namespace

std::string name_of(const std::array<End, 2>& ends) {
  return ends[1].name.empty()
             ? "the cable of " + name_of(ends[0])
             : fmt::format("the cable from {} to {}", name_of(ends[0]), name_of(ends[1]));
}

std::vector<Blame> blame(const Survey& survey) {
  std::vector<Blame> blames;
  blame_missing(survey, blames);
  blame_failing(survey, blames);
  blame_speeds(survey.wiring(), blames);
  blame_cabling(survey.wiring(), blames);
  blame_rails(survey.wiring(), blames);
  return blames;
}

}  // namespace fabscope::links
