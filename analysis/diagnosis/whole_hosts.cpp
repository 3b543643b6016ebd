#include "analysis/diagnosis/whole_hosts.h"

#include <fmt/format.h>

#include "analysis/render/format.h"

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

/// A NIC's pauses are one fault, whether or not they reach others.
std::pair<Cause, std::string> key_of(const Finding& finding) {
  return {finding.cause == Cause::pause_spreading ? Cause::slow_receiver : finding.cause,
          finding.host};
}

void tell_of_host(Finding& finding, const std::set<int>& ranks) {
  if (finding.ranks.empty())
    finding.evidence += fmt::format(" These figures are rank {}'s.", *finding.rank);
  finding.ranks.assign(ranks.begin(), ranks.end());
  finding.peer.reset();
  finding.summary = fmt::format("one fault at {} of {}, such as {}",
                                counted(std::ssize(ranks), "rank"), finding.host, finding.summary);
  finding.next_check = fmt::format(
      "Start with what they share: the settings, CPUs and power of {}{}. {}", finding.host,
      finding.direction.empty() ? "" : ", and their switch if they have only one",
      finding.next_check);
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
  // What slows most hosts as much is the fabric's.
  const bool stands_out = place_of(all[0]) == own && 2 * (1 + count_as_bad(all)) <= hosts.size();
  return stands_out ? std::optional{std::move(all)} : std::nullopt;
}

Candidates join_by_host(Candidates candidates, const Places& places) {
  struct Group {
    std::set<int> ranks;
    double rate_fraction = 0;  ///< If its links were inferred together.
    std::optional<std::size_t> joined;
  };
  const auto hosts = ports_by_host(places);
  std::map<std::pair<Cause, std::string>, Group> groups;
  for (const Candidate& each : candidates) {
    if (!each.finding.ranks.empty())
      groups[key_of(each.finding)].rate_fraction = each.finding.rate_fraction.value_or(0);
  }
  const auto group_of = [&](const Finding& finding) -> Group* {
    if (!finding.rank || hosts.size() < 2 || !hosts.contains(finding.host)) return nullptr;
    Group& group = groups[key_of(finding)];
    // A link that is far slower than its host's others has a fault of its own.
    const bool is_worse =
        finding.ranks.empty() &&
        thresholds.link_outlier * finding.rate_fraction.value_or(1) < group.rate_fraction;
    return is_worse ? nullptr : &group;
  };
  for (const Candidate& each : candidates) {
    if (Group* group = group_of(each.finding)) {
      group->ranks.insert(*each.finding.rank);
      group->ranks.insert(each.finding.ranks.begin(), each.finding.ranks.end());
    }
  }
  Candidates all;
  for (Candidate& each : candidates) {
    Group* group = group_of(each.finding);
    if (group && group->joined) {
      Candidate& first = all[*group->joined];
      take_longer(first.gaps, each.gaps);
      take_longer(first.works, each.works);
      first.finding.is_certain |= each.finding.is_certain;
      continue;
    }
    if (group && (!each.finding.ranks.empty() ||
                  is_many(group->ranks.size(), hosts.at(each.finding.host)))) {
      group->joined = all.size();
      tell_of_host(each.finding, group->ranks);
    }
    all.push_back(std::move(each));
  }
  return all;
}

}  // namespace fabscope::causes
