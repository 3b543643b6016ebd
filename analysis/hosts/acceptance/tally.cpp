#include "analysis/hosts/acceptance/tally.h"

#include <fmt/format.h>

#include "analysis/analyzers/common/formulas.h"
#include "analysis/hosts/links/output.h"
#include "analysis/render/format.h"

namespace fabscope::acceptance {
namespace {

/// The host backend reduces and copies on one thread, which keeps up with no more.
constexpr double max_rate_of_host_backend = 25e9;

Json host_finding(const std::string& host, const std::string& cause, const std::string& summary,
                  const std::string& evidence, const std::string& action) {
  Json finding = links::finding_json(cause, summary, evidence, action);
  finding["host"] = json(host);
  return finding;
}

links::End planned_peer(const links::Cabling& cabling, const doctor::Place& place) {
  for (const auto& [ends, rate] : cabling) {
    for (const int side : {0, 1}) {
      const links::Plug plug = links::plug_of(ends[side]);
      if (plug == links::plug_of({place.host, place.device}) ||
          plug == links::plug_of({place.host, place.interface}))
        return ends[1 - side];
    }
  }
  return {};
}

/// Of one of the screen's hosts.
Json failure_in_pairs(const Json& host) {
  const std::string name = host["host"], verdict = host["verdict"];
  return host_finding(name, verdict, fmt::format("{} did not pass the screen: {}", name, verdict),
                      text_in(host["reason"]),
                      "Read its pairs' logs under screen/, and doctor.txt.");
}

}  // namespace

Tally::Tally(const std::vector<ListedHost>& listed, const links::Marks& marks) : marks_{marks} {
  hosts.reserve(listed.size());
  for (const ListedHost& each : listed) hosts.push_back({each});
}

Tally::Host& Tally::host_named(const std::string& name) {
  return *std::ranges::find(hosts, name, [](const Host& host) { return host.listed.name; });
}

void Tally::add_finding(Json finding) {
  if (finding["host"].is_string() && host_named(finding["host"]).failure.empty())
    host_named(finding["host"]).failure = finding["cause"];
  findings_.push_back(std::move(finding));
}

void Tally::add_stage(const char* name, const std::string& status, const std::string& reason) {
  stages_.push_back({{"stage", name}, {"status", status}, {"reason", json(reason)}});
}

void Tally::add_doctor(const std::vector<std::string>& reasons, const links::Cabling& cabling) {
  std::vector<doctor::Host> all;
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    const std::string& name = hosts[i].listed.name;
    hosts[i].takes_part = hosts[i].facts && !hosts[i].facts->ports.empty();
    if (hosts[i].facts) {
      all.emplace_back(*hosts[i].facts).name = name;
      continue;
    }
    add_finding(host_finding(
        name, "unreachable", name + " cannot be reached", reasons[i],
        "Check that `mpirun hostname` works on it, and that it has fabscope at the same path."));
  }
  std::set<std::string> warnings;
  for (const doctor::Finding& each :
       all.empty() ? std::vector<doctor::Finding>{} : diagnose(all).findings) {
    const doctor::Place& place = each.place;
    if (each.severity == doctor::Severity::warning) {
      warnings.insert(each.cause);
      continue;
    }
    const std::string where = place.host.empty()
                                  ? "the hosts"
                                  : place.host + (place.device.empty() ? "" : " " + place.device);
    Json finding = host_finding(place.host, each.cause, where + ": " + each.evidence,
                                fmt::format("The doctor's check `{}`.", each.check), each.fix);
    finding["device"] = json(place.device);
    if (!place.host.empty()) {
      Host& host = host_named(place.host);
      host.takes_part &= each.check != "link" && each.check != "settings";
      const auto& ports = host.facts->ports;
      if (const auto port = std::ranges::find(ports, place.device, &doctor::Port::device);
          port != ports.end()) {
        const auto rank = (&host - hosts.data()) * std::ssize(ports) + (port - ports.begin());
        links::place_at(finding,
                        {.end = {place.host, place.device},
                         .rank = static_cast<int>(rank),
                         .pci = port->pci.devices.empty() ? "" : port->pci.devices.back().address},
                        planned_peer(cabling, place));
      }
    }
    add_finding(std::move(finding));
  }
  if (!warnings.empty())
    notes_.push_back("The doctor also warns of " + some_of({warnings.begin(), warnings.end()}, 8) +
                     ". See doctor.txt.");
  add_stage("doctor", "done");
}

void Tally::require_rails(int rails) {
  for (Host& host : hosts) {
    if (!host.facts || std::ssize(host.facts->ports) >= rails) continue;
    host.takes_part = false;
    add_finding(host_finding(
        host.listed.name, "missing_nic",
        fmt::format("{} has {} of the fabric, and most hosts have {}", host.listed.name,
                    counted(std::ssize(host.facts->ports), "port"), rails),
        "doctor.txt lists its ports.", "Look for the missing card with `lspci`, and in `dmesg`."));
  }
}

void Tally::add_screen(Json screen) {
  screen_ = std::move(screen);
  for (const Json& each : screen_["hosts"]) {
    const std::string verdict = each["verdict"], name = each["host"];
    if (!host_named(name).takes_part || verdict == "healthy" || verdict == "slow" ||
        verdict == "hung" || verdict == "failed" || verdict == "undecided")
      continue;
    host_named(name).takes_part = false;
    add_finding(failure_in_pairs(each));
  }
  add_stage("screen", "done");
}

/// A pair is slow for its own cables, for the fabric between them, or else for something inside a
/// host.
void Tally::judge_screen() {
  if (screen_.is_null()) return;
  const bool is_fabric_in_doubt =
      links_.value("uplink_share", 1.0) < marks_.pair_of_peers ||
      std::ranges::any_of(findings_, [](const Json& each) {
        return each["host"].is_null() && each["ends"].is_array() && each["cause"] != "miswired";
      });
  std::vector<double> rates;
  for (const Json& each : screen_["hosts"]) {
    if (each["verdict"] == "healthy") rates.push_back(each["rate_bits_per_s"]);
  }
  const double usual = rates.empty() ? 0 : median(rates);
  const double line_rate = screen_["reference_source"] == "line_rate"
                               ? screen_["reference_bits_per_s"].get<double>()
                               : 0;
  const bool has_bad_host = std::ranges::any_of(
      hosts, [](const Host& host) { return host.takes_part && !host.failure.empty(); });
  double least = HUGE_VAL;
  for (const Json& each : screen_["hosts"]) {
    const Host& host = host_named(each["host"]);
    const double rate = number_in(each["rate_bits_per_s"]).value_or(0);
    const bool is_excused =
        each["verdict"] == "failed"
            ? has_dead_uplink()
            : is_fabric_in_doubt || (each["verdict"] == "undecided" && has_bad_host);
    if (!host.takes_part || (each["verdict"] != "healthy" && host.failure.empty() && is_excused))
      continue;
    least = std::min(least, rate);
    if (!host.failure.empty() || (rate > 0 && rate >= marks_.pair_of_line_rate * line_rate &&
                                  rate >= marks_.pair_of_peers * usual))
      continue;
    if (rate == 0) {
      add_finding(failure_in_pairs(each));
      continue;
    }
    add_finding(host_finding(
        host.listed.name, "slow_host",
        host.listed.name + " is slow with all its rails at once, and no cable is to blame",
        fmt::format("Its slowest rail carried {} beside {}.", to_text(BitRate{rate}),
                    text_in(each["partner"])),
        "Check GPUDirect and PCIe (doctor.txt). screen/screen.json has the layer that loses the "
        "rate."));
  }
  if (std::isfinite(least) && line_rate > 0) figures_["pair-of-line-rate"] = least / line_rate;
  if (std::isfinite(least) && usual > 0) figures_["pair-of-peers"] = least / usual;
}

void Tally::add_links(Json links) {
  links_ = std::move(links);
  // What the doctor found at a port gets the rest of its cable.
  for (Json& finding : findings_) {
    const auto is_its = [&](const Json& cable) {
      return cable["host"] == finding["host"] && cable["device"] == finding["device"];
    };
    const auto cable = std::ranges::find_if(links_["cables"], is_its);
    if (finding["device"].is_string() && cable != links_["cables"].end())
      finding["ends"] = (*cable)["ends"];
  }
  for (const Json& each : links_["findings"]) add_finding(each);
  for (const Json& cable : links_["cables"]) {
    if (cable["host"].is_null()) continue;
    leaves_[cable["host"]].push_back(text_in(cable["ends"][1]["name"]));
    std::string& failure = host_named(cable["host"]).failure;
    if (failure.empty() && (cable["tx"]["result"] != "passed" || cable["rx"]["result"] != "passed"))
      failure = "not_covered";
  }
  if (const auto absent = std::ranges::count(hosts, false, &Host::takes_part))
    notes_.push_back(fmt::format("The links leave out the cables of {} that could take no part.",
                                 counted(absent, "host")));
  figures_.update(links_["figures"]);
  for (const Json& note : links_["notes"]) notes_.push_back(note);
  add_stage("links", "done");
}

double Tally::share_left(const std::vector<ListedHost>& ring, std::size_t peers) const {
  if (links_.empty()) return 1;
  std::map<std::string, double> nics, leaving;
  for (const auto& entry : leaves_) {
    for (const std::string& leaf : entry.second) ++nics[leaf];
  }
  for (std::size_t host = 0; host < ring.size(); ++host) {
    const auto& own = leaves_.at(ring[host].name);
    for (std::size_t peer = 1; peer <= peers; ++peer) {
      const auto& other = leaves_.at(ring[(host + peer) % ring.size()].name);
      for (std::size_t rail = 0; rail < own.size(); ++rail)
        leaving[own[rail]] += own[rail] != other[rail];
    }
  }
  double least = 1;
  for (const auto& [leaf, flows] : leaving) {
    if (flows > 0)
      least = std::min(least, links_["uplink_share"].get<double>() * nics[leaf] *
                                  static_cast<double>(peers) / flows);
  }
  return least;
}

void Tally::add_suite(const Json& suite, const std::vector<ListedHost>& ring) {
  const Json& setup = suite["setup"];
  const bool is_judged = setup.is_null() || setup["backend"] != "host" ||
                         !(setup["line_rate_bits_per_s"] > max_rate_of_host_backend);
  if (!is_judged)
    notes_.emplace_back(
        "Without GPUs one CPU thread limits the collectives, so they are not judged.");
  for (const Json& test : suite["tests"]) {
    if (test["status"] != "done") return add_stage("suite", "failed", text_in(test["reason"]));
    const Json& share = test["rows"][0]["metrics"]["share_of_predicted"];
    if (is_judged && share.is_object())
      figures_[text_in(test["id"]) + "-of-predicted"] =
          share["mean"].get<double>() /
          share_left(ring, test["id"] == "allreduce" ? 1 : ring.size() - 1);
  }
  add_stage("suite", "done");
}

std::vector<ListedHost> Tally::those(bool (*are)(const Host&)) const {
  std::vector<ListedHost> chosen;
  for (const Host& host : hosts) {
    if (are(host)) chosen.push_back(host.listed);
  }
  return chosen;
}

std::string Tally::leaf_of(const ListedHost& host) const {
  const auto found = leaves_.find(host.name);
  return found == leaves_.end() ? "" : found->second.front();
}

bool Tally::has_dead_uplink() const {
  return std::ranges::any_of(findings_, [](const Json& each) {
    return each["cause"] == "link_down" && each["host"].is_null();
  });
}

Json Tally::finish(Json head) const {
  bool has_passed =
      findings_.empty() && !links_.empty() &&
      std::ranges::none_of(stages_, [](const Json& each) { return each["status"] == "failed"; });
  head["passed"] = false;
  head["findings"] = findings_;
  for (const links::Marks::Spec& spec : links::mark_specs) {
    const Json value = figures_.value(spec.key, Json{});
    const double limit = marks_.*spec.limit;
    Json is_met;
    if (value.is_number()) is_met = spec.is_maximum ? value <= limit : value >= limit;
    if (value.is_null() && spec.limit == &links::Marks::links_covered) is_met = limit == 0;
    has_passed &= is_met != false;
    head["marks"].push_back({{"key", spec.key},
                             {"meaning", spec.meaning},
                             {"limit", limit},
                             {"is_maximum", spec.is_maximum},
                             {"value", value},
                             {"met", is_met}});
  }
  head["passed"] = has_passed;
  head["stages"] = stages_;
  for (const Host& host : hosts)
    head["hosts"].push_back({{"host", host.listed.name},
                             {"healthy", host.failure.empty()},
                             {"cause", json(host.failure)}});
  for (const char* key : {"links", "covered", "rounds"})
    head["coverage"][key] = links_.empty() ? Json(0) : links_[key];
  head["cables"] = links_.empty() ? Json::array() : links_["cables"];
  head["notes"] = notes_;
  return head;
}

}  // namespace fabscope::acceptance
