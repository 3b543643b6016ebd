#include "analysis/what_if/phase_model.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "analysis/analyzers/common/formulas.h"

namespace fabscope::what_if {
namespace {

constexpr std::size_t max_listed_links = 512;
/// Draws are as many as this much work allows.
constexpr double work_for_draws = 1 << 24;
constexpr int min_draws = 3;
constexpr int max_draws = 200;

using LoadsOf = std::function<LinkLoads(const Load&, std::uint64_t draw)>;

/// Times here are in bytes at the line rate, which may not be known.
class PhaseModeller {
 public:
  PhaseModeller(const Scenario& scenario, std::span<const Load> loads, const Timing& timing)
      : scenario_{scenario}, topology_{scenario.topology}, loads_{loads}, timing_{timing} {}

  [[nodiscard]] Balancing hashed(Balancing balancing, const Cutting& how) const {
    const auto cutting_of = [&](const Load& load) {
      return Cutting{how.queue_pairs, how.flowlet_bytes, load.iterations};
    };
    double work = 0;
    bool is_random = false;
    for (const Load& load : loads_) {
      work += work_of(topology_, load.demand, cutting_of(load));
      is_random |= !load.demand.bundles.empty() && (how.queue_pairs > 0 || how.flowlet_bytes > 0);
    }
    if (is_random) {
      balancing.draws =
          static_cast<int>(std::clamp<double>(work_for_draws / work, min_draws, max_draws));
    }
    return average(std::move(balancing), [&](const Load& load, std::uint64_t draw) {
      // A queue pair keeps its path from one collective to the next, and a flowlet does not.
      const auto own =
          static_cast<std::uint64_t>(how.flowlet_bytes > 0 ? &load - loads_.data() : 0);
      return hashed_loads(topology_, load.demand, cutting_of(load),
                          scenario_.seed * max_draws + draw + (own << 32));
    });
  }

  [[nodiscard]] Balancing given() const {
    return average({"given"}, [&](const Load& load, std::uint64_t /*draw*/) {
      return known_loads(topology_, load.demand, load.matrix->flows, *scenario_.paths);
    });
  }

  /// The cut parts the top tier's pods, or leaves, into a lower and an upper half.
  void add_bisection(PhaseModel& phase) const {
    const bool by_pods = topology_.pods() > 1;
    const int half = (by_pods ? topology_.pods() : topology_.leaves) / 2;
    if (half == 0) return;
    const int first_above = by_pods ? half * topology_.leaves_per_pod : half;
    std::array<double, 2> crossing{};
    for (const Load& load : loads_) {
      for (const Bundle& bundle : load.demand.bundles) {
        const bool is_above = bundle.from >= first_above;
        if (is_above != (bundle.to >= first_above)) crossing[is_above] += bundle.bytes;
      }
    }
    const double uplinks =
        by_pods ? topology_.cores_per_spine * topology_.capacity[2] : topology_.capacity[1];
    phase.bisection_bytes = std::ranges::max(crossing);
    phase.bisection_time = time_of(*phase.bisection_bytes / (half * topology_.spines * uplinks));
  }

 private:
  struct Draw {
    LinkLoads links;
    double busiest_link = 0;
    double busiest_group = 0;  ///< Its collectives follow one another.
    double all_in_turn = 0;
    std::vector<double> slowdowns{};  ///< By load.
  };

  [[nodiscard]] std::optional<Seconds> time_of(double bytes) const {
    if (!topology_.line_rate) return std::nullopt;
    return bytes * (Bytes{1} / *topology_.line_rate);
  }

  [[nodiscard]] std::span<const double> of_tier(const LinkLoads& links, int tier) const {
    return {links.data() + topology_.first_link(tier),
            links.data() + topology_.first_link(tier + 1)};
  }

  /// The link that takes longest, and how long.
  [[nodiscard]] std::pair<std::size_t, double> busiest(const LinkLoads& links) const {
    std::pair<std::size_t, double> worst{0, 0};
    for (int tier = 0; tier < topology_.tiers(); ++tier) {
      const double& maximum = *std::ranges::max_element(of_tier(links, tier));
      const double time = maximum / topology_.capacity[tier];
      if (time > worst.second * (1 + 1e-12)) worst = {&maximum - links.data(), time};
    }
    return worst;
  }

  [[nodiscard]] Draw draw(const LoadsOf& loads_of, int number) const {
    Draw result{LinkLoads(topology_.links())};
    std::map<std::string_view, double> groups;
    for (const Load& load : loads_) {
      const LinkLoads links = loads_of(load, number);
      std::ranges::transform(links, result.links, result.links.begin(), std::plus{});
      const double time = busiest(links).second;
      result.all_in_turn += time;
      const double of_nics = std::ranges::max(of_tier(links, 0));
      result.slowdowns.push_back(of_nics > 0 ? time / of_nics : 1);
      result.busiest_group = std::max(result.busiest_group, groups[load.matrix->group] += time);
    }
    result.busiest_link = busiest(result.links).second;
    return result;
  }

  [[nodiscard]] Seconds bound_of(const Draw& drawn) const {
    return std::max({timing_.floor,
                     *timing_.compute + *time_of(timing_.is_serial ? drawn.all_in_turn : 0),
                     *time_of(std::max(drawn.busiest_link, drawn.busiest_group))});
  }

  [[nodiscard]] Balancing average(Balancing balancing, const LoadsOf& loads_of) const {
    const double weight = 1.0 / balancing.draws;
    double link_time = 0;
    std::vector<double> slowdowns(loads_.size());
    std::vector<std::pair<double, int>> traffic_times(balancing.draws);
    for (int number = 0; number < balancing.draws; ++number) {
      const Draw drawn = draw(loads_of, number);
      for (int tier = 0; tier < topology_.tiers(); ++tier) {
        const std::span<const double> links = of_tier(drawn.links, tier);
        balancing.tiers[tier].max_bytes += weight * std::ranges::max(links);
        balancing.tiers[tier].mean_bytes =
            std::reduce(links.begin(), links.end()) / static_cast<double>(links.size());
      }
      link_time += weight * drawn.busiest_link;
      for (std::size_t i = 0; i < loads_.size(); ++i) slowdowns[i] += weight * drawn.slowdowns[i];
      traffic_times[number] = {std::max(drawn.busiest_link, drawn.busiest_group), number};
      if (topology_.line_rate && timing_.compute)
        balancing.bound = balancing.bound.value_or(Seconds{0}) + weight * bound_of(drawn);
    }
    std::ranges::sort(traffic_times);
    Draw median = draw(loads_of, percentile<std::pair<double, int>>(traffic_times, 50).second);
    balancing.busiest_link = busiest(median.links).first;
    if (median.links.size() <= max_listed_links) balancing.links = std::move(median.links);

    balancing.link_time = time_of(link_time);
    for (std::size_t i = 0; i < loads_.size(); ++i) {
      const TrafficMatrix& matrix = *loads_[i].matrix;
      if (slowdowns[i] > 1 + 1e-9)
        balancing.slowdowns[{matrix.phase, matrix.collective, matrix.group}] = slowdowns[i];
    }
    return balancing;
  }

  const Scenario& scenario_;
  const Topology& topology_;
  std::span<const Load> loads_;
  const Timing& timing_;
};

}  // namespace

PhaseModel model_phase(const Scenario& scenario, const std::string& name,
                       std::span<const Load> loads, const Timing& timing) {
  const PhaseModeller modeller{scenario, loads, timing};
  PhaseModel phase{name};
  modeller.add_bisection(phase);
  phase.balancings.reserve(scenario.queue_pairs.size() + 3);
  if (scenario.paths) phase.balancings.push_back(modeller.given());
  for (const int count : scenario.queue_pairs) {
    phase.balancings.push_back(modeller.hashed({"ecmp", count}, {.queue_pairs = count}));
  }
  phase.balancings.push_back(
      modeller.hashed({"flowlet"}, {.flowlet_bytes = static_cast<double>(scenario.flowlet.count)}));
  phase.balancings.push_back(modeller.hashed({"spray"}, {}));
  return phase;
}

}  // namespace fabscope::what_if
