#include "analysis/diagnosis/whole_hosts.h"

#include <fmt/format.h>

namespace fabscope::causes {
namespace {

/// By host: its ports that the job uses.
std::map<std::string, std::size_t> ports_by_host(const Places& places) {
  std::map<std::string, std::size_t> counts;
  for (const Port& port : places.ports()) ++counts[port.host];
  return counts;
}

/// Half may be those of one CPU socket.
bool is_many(std::size_t some, std::size_t all) {
  return static_cast<double>(some) >= thresholds.min_crowd && 2 * some >= all;
}

void take_longer(CriticalPathModel::Times& times, const CriticalPathModel::Times& other) {
  std::ranges::transform(times, other, times.begin(), std::ranges::max);
}

}  // namespace

std::optional<std::vector<Fit>> fits_of_hosts(const std::vector<Fit>& cables,
                                              const Context& context) {
  const auto place_of = [&](const Fit& fit) {
    const Link& up = context.graph.links()[fit.links[0] & ~1];
    return std::pair{up.port != none,
                     up.port != none ? context.places.ports()[up.port].host : up.from};
  };
  const auto own = place_of(cables[0]);
  const auto hosts = ports_by_host(context.places);
  const auto is_alike = [&](const Fit& each) {
    return each.score >= thresholds.min_fit * cables[0].score && place_of(each) == own;
  };
  if (!own.first || hosts.size() < 2 ||
      !is_many(std::ranges::count_if(cables, is_alike), hosts.at(own.second)))
    return std::nullopt;

  std::vector<Fit> all;
  std::map<std::pair<bool, std::string>, std::size_t> indices;
  for (const Fit& each : cables) {
    const auto [entry, is_new] = indices.try_emplace(place_of(each), all.size());
    if (is_new) {
      all.push_back(each);
      continue;
    }
    Fit& joined = all[entry->second];
    joined.join(each);
    joined.span = {std::min(joined.span.first, each.span.first),
                   std::max(joined.span.second, each.span.second)};
  }
  std::ranges::stable_sort(all, std::greater{}, &Fit::score);
  // What slows a quarter of the hosts as much is the fabric's.
  const bool stands_out = place_of(all[0]) == own && 4 * count_as_bad(all) < hosts.size();
  return stands_out ? std::optional{std::move(all)} : std::nullopt;
}

Candidates join_by_host(Candidates candidates, const Places& places) {
  const auto hosts = ports_by_host(places);
  std::map<std::pair<Cause, std::string>, std::set<int>> ranks;
  for (const Candidate& each : candidates) {
    const Finding& finding = each.finding;
    if (!finding.rank || hosts.size() < 2 || !hosts.contains(finding.host)) continue;
    std::set<int>& own = ranks[{finding.cause, finding.host}];
    own.insert(*finding.rank);
    own.insert(finding.ranks.begin(), finding.ranks.end());
  }
  Candidates all;
  std::map<std::pair<Cause, std::string>, std::size_t> indices;
  for (Candidate& each : candidates) {
    Finding& finding = each.finding;
    const auto own = ranks.find({finding.cause, finding.host});
    if (own == ranks.end() ||
        (finding.ranks.empty() && !is_many(own->second.size(), hosts.at(finding.host)))) {
      all.push_back(std::move(each));
    } else if (const auto [entry, is_new] = indices.try_emplace(own->first, all.size()); is_new) {
      finding.ranks.assign(own->second.begin(), own->second.end());
      finding.peer.reset();
      finding.summary = fmt::format("a fault across {}, such as {}", finding.host, finding.summary);
      finding.next_check = fmt::format(
          "Start with what the ranks of {} share: its settings, CPUs and power, and any switch "
          "that they are all on. {}",
          finding.host, finding.next_check);
      all.push_back(std::move(each));
    } else {
      Candidate& first = all[entry->second];
      take_longer(first.gaps, each.gaps);
      take_longer(first.works, each.works);
      first.finding.is_certain |= finding.is_certain;
    }
  }
  return all;
}

}  // namespace fabscope::causes
