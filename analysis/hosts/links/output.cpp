#include "analysis/hosts/links/output.h"

#include <fmt/format.h>

#include "analysis/hosts/links/blame.h"
#include "analysis/render/format.h"

namespace fabscope::links {
namespace {

Json end_json(const End& end, const Nic* nic) {
  Json all{{"name", json(end.name)}, {"port", json(end.port)}, {"address", json(end.address)}};
  if (!nic) return all;
  all["pci"] = json(nic->pci);
  for (const auto& [key, text] : nic->texts) all[key] = text;
  for (const auto& [key, number] : nic->numbers) all[key] = number;
  return all;
}

class Writer {
 public:
  Writer(const Survey& survey, const std::vector<Nic>& nics)
      : survey_{survey}, wiring_{survey.wiring()}, nics_{nics}, blames_{blame(survey)} {
    for (const Blame& each : blames_) {
      if (each.cause == "miswired") {
        miswired_.insert(each.cable);
      } else {
        causes_[each.cable] = each.cause;
      }
    }
  }

  Json write() {
    Json all{{"rounds", survey_.rounds},
             {"paths_traced", survey_.routes.traced},
             {"findings", Json::array()}};
    for (const Blame& each : blames_) all["findings"].push_back(finding(each));
    for (int cable = 0; cable < std::ssize(wiring_.cables); ++cable) {
      const Cable& own = wiring_.cables[cable];
      // The file's cables elsewhere are no part of this test.
      if (!wiring_.is_of_nic(cable) && !own.is_seen[0] && !own.is_seen[1] &&
          !wiring_.leaves.contains(own.ends[0].name))
        continue;
      Json& added = all["cables"].emplace_back(place_of(cable));
      added["speed_bits_per_s"] = own.rate > 0 ? Json(own.rate) : Json{};
      added["miswired"] = miswired_.contains(cable);
      added["tx"] = link_json(2 * cable);
      added["rx"] = link_json(2 * cable + 1);
    }
    const bool knows_all = wiring_.leaves.size() < 2 || !lacks_paths();
    all["links"] = links_;
    all["covered"] = covered_;
    all["figures"] = {
        {"link-of-predicted", json(of_predicted_)},
        {"link-of-peers", json(of_peers_)},
        {"link-loss", json(loss_)},
        {"links-covered", knows_all ? Json(covered_ / static_cast<double>(links_)) : Json{}}};
    all["uplink_share"] = survey_.uplink_share();
    all["notes"] = notes();
    return all;
  }

 private:
  /// Whether leaves that should reach each other have no path that is known.
  [[nodiscard]] bool lacks_paths() const {
    return std::ranges::any_of(wiring_.uplinks,
                               [](const auto& each) { return each.second.empty(); });
  }

  [[nodiscard]] Json place_of(int cable) const {
    const auto& ends = wiring_.cables[cable].ends;
    const Nic* nic = wiring_.is_of_nic(cable) ? &nics_[cable] : nullptr;
    return {{"rank", nic ? Json(nic->rank) : Json{}},
            {"link", nic ? Json{} : Json::array({ends[0].name, ends[1].name})},
            {"host", nic ? json(nic->end.name) : Json{}},
            {"device", nic ? json(nic->end.port) : Json{}},
            {"ends", Json::array({end_json(ends[0], nic), end_json(ends[1], nullptr)})}};
  }

  [[nodiscard]] Json finding(const Blame& blame) const {
    Json all = finding_json(
        blame.cause,
        blame.summary + (blame.rivals.empty() ? "" : ", or another on the same paths is at fault"),
        blame.evidence, blame.action);
    all["direction"] = json(blame.direction);
    if (blame.cable != none) all.update(place_of(blame.cable));
    if (blame.cable == none && !blame.leaf.empty())
      all["ends"] = Json::array({end_json({blame.leaf}, nullptr), end_json({}, nullptr)});
    for (const int rival : blame.rivals) {
      all["alternatives"].emplace_back(place_of(rival))["what"] =
          name_of(wiring_.cables[rival].ends);
    }
    return all;
  }

  /// One that fell short only behind a faulty link has not been tested.
  Json link_json(int link) {
    const Reading* best = survey_.best(link);
    const auto cause = causes_.find(link / 2);
    const bool is_faulty = cause != causes_.end() && (!best || survey_.fails(link) ||
                                                      wiring_.cables[link / 2].planned_rate > 0);
    const bool is_covered = is_faulty || (best && !survey_.fails(link));
    ++links_;
    covered_ += is_covered;
    Json all{{"result", is_faulty ? cause->second : is_covered ? "passed" : "not_covered"}};
    for (const char* key : {"bits_per_s", "of_predicted", "of_peers", "loss"}) all[key] = nullptr;
    if (!is_covered) return all;
    partial_ += !is_faulty && best->is_partial;
    const auto least = [](std::optional<double>& kept, double value) {
      kept = std::min(kept.value_or(value), value);
      return value;
    };
    all["bits_per_s"] = best ? best->sum.bits_per_s : 0;
    if (!best || best->is_predicted)
      all["of_predicted"] = least(of_predicted_, best ? best->share : 0);
    all["of_peers"] = least(of_peers_, best ? survey_.of_peers(link, *best) : 0);
    if (!best || best->sum.packets == 0) return all;
    const double loss = best->sum.retransmissions / best->sum.packets;
    all["loss"] = loss;
    loss_ = std::max(loss_.value_or(0), survey_.is_lossy(best->sum) ? loss : 0);
    return all;
  }

  [[nodiscard]] std::vector<std::string> notes() const {
    std::vector<std::string> all;
    const auto silent = std::ranges::count_if(
        wiring_.nics, [](const Nic& nic) { return nic.neighbour.name.empty(); });
    if (silent > 0) {
      all.push_back(
          fmt::format("The switch of {} is not known from the fabric itself, so miswiring can go "
                      "unseen. Run lldpd "
                      "on the hosts, or on InfiniBand allow `ibtracert`.",
                      counted(silent, "NIC")));
    }
    if (wiring_.leaves.size() < 2) {
      all.emplace_back(
          "All NICs seem to be on one switch. If they are not, the links between the switches were "
          "not tested.");
    } else if (lacks_paths()) {
      all.emplace_back(
          "Some leaves' uplinks are not known, and were not tested. That takes routed IPv4 whose "
          "switches answer "
          "expired probes, or on InfiniBand `ibtracert`.");
    }
    const auto unlisted =
        std::count_if(wiring_.cables.begin(), wiring_.cables.begin() + std::ssize(nics_),
                      [](const Cable& cable) { return !cable.is_planned; });
    if (wiring_.has_cabling && unlisted > 0)
      all.push_back(fmt::format("The cabling file has no row for {}.", counted(unlisted, "NIC")));
    if (partial_ > 0) {
      all.push_back(
          fmt::format("No one path could fill {}, which passed below full speed. See cables.csv.",
                      counted(partial_, "link")));
    }
    if (!survey_.routes.are_rails_joined)
      all.emplace_back("No probe got from one rail to another, so each rail was tested apart.");
    const bool lacks_rate = std::ranges::any_of(wiring_.uplinks, [&](const auto& each) {
      return std::ranges::any_of(each.second,
                                 [&](int cable) { return wiring_.cables[cable].rate == 0; });
    });
    if (lacks_rate) {
      all.emplace_back(
          "Uplinks were held only to each other. To name them and hold them to their speed, give "
          "--cabling with "
          "their speeds and addresses.");
    }
    if (const double share = survey_.uplink_share(); share < survey_.marks.link_of_predicted) {
      all.push_back(
          fmt::format("A leaf's working uplinks carry {} of its NICs' rate.", percent(share)));
    }
    return all;
  }

  const Survey& survey_;
  const Wiring& wiring_;
  const std::vector<Nic>& nics_;
  std::vector<Blame> blames_;
  std::map<int, std::string> causes_;
  std::set<int> miswired_;
  int links_ = 0, covered_ = 0, partial_ = 0;
  std::optional<double> of_predicted_, of_peers_, loss_;
};

}  // namespace

Json finding_json(const std::string& cause, const std::string& summary, const std::string& evidence,
                  const std::string& action) {
  return {{"cause", cause},
          {"summary", summary},
          {"rank", nullptr},
          {"link", nullptr},
          {"host", nullptr},
          {"device", nullptr},
          {"ends", nullptr},
          {"direction", nullptr},
          {"evidence", evidence},
          {"next_check", action},
          {"alternatives", Json::array()}};
}

void place_at(Json& finding, const Nic& nic, const End& peer) {
  finding["rank"] = nic.rank;
  finding["device"] = nic.end.port;
  finding["ends"] = Json::array({end_json(nic.end, &nic), end_json(peer, nullptr)});
}

Json json_report(const Survey& survey, const std::vector<Nic>& nics) {
  return Writer{survey, nics}.write();
}

}  // namespace fabscope::links
