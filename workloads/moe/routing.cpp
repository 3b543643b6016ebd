#include "workloads/moe/routing.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

namespace fabscope::moe {
namespace {

void visit_fields(auto& settings, auto&& visit) {
  visit("policy", settings.policy);
  visit("ranks", settings.ranks);
  visit("experts", settings.experts);
  visit("top_k", settings.top_k);
  visit("tokens", settings.tokens);
  visit("skew", settings.skew);
  visit("aux_weight", settings.aux_weight);
  visit("capacity_factor", settings.capacity_factor);
  visit("groups", settings.groups);
  visit("top_groups", settings.top_groups);
  visit("experts_per_rank", settings.experts_per_rank);
  visit("redundant_experts", settings.redundant_experts);
  visit("seed", settings.seed);
  visit("routings", settings.routings);
}

/// The x in [low, high] at which a rising function crosses 0.
double solve(double low, double high, auto&& function) {
  for (int step = 0; step < 60; ++step) {
    const double middle = (low + high) / 2;
    (function(middle) < 0 ? low : high) = middle;
  }
  return high;
}

/// Zipf's law, and then the shares q that minimize KL(q | p) + weight x E x sum(q^2), which is
/// where training with the usual balancing loss would settle.
std::vector<double> popularity(const RoutingSettings& settings) {
  std::vector<double> shares(settings.experts);
  for (int expert = 0; expert < settings.experts; ++expert)
    shares[expert] = std::pow(expert + 1, -settings.skew);
  if (settings.aux_weight > 0) {
    const double slope = 2 * settings.aux_weight * settings.experts;
    const auto share = [&](double natural, double level) {
      return solve(0, 1, [&](double q) { return std::log(q / natural) + slope * q - level; });
    };
    const double level = solve(-100, slope + 100, [&](double tried) {
      return std::accumulate(shares.begin(), shares.end(), -1.0,
                             [&](double sum, double p) { return sum + share(p, tried); });
    });
    for (double& each : shares) each = share(each, level);
  }
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& each : shares) each /= total;
  return shares;
}

/// Draws experts without putting them back, by cutting their stretches out of the line.
class Urn {
 public:
  explicit Urn(const std::vector<std::uint64_t>& starts) : starts_{starts} {}

  void refill() {
    cut_.clear();
    left_ = starts_.back();
  }

  int draw(Random& random) const {
    std::uint64_t point = random.below(left_);
    for (const auto& [start, length] : cut_) point += point >= start ? length : 0;
    return static_cast<int>(std::ranges::upper_bound(starts_, point) - starts_.begin()) - 1;
  }

  void remove(int first, int count) {
    const std::pair stretch{starts_[first], starts_[first + count] - starts_[first]};
    cut_.insert(std::ranges::upper_bound(cut_, stretch), stretch);
    left_ -= stretch.second;
  }

 private:
  const std::vector<std::uint64_t>& starts_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> cut_;
  std::uint64_t left_ = 0;
};

}  // namespace

RoutingSettings RoutingSettings::from_json(const nlohmann::json& object) {
  RoutingSettings settings;
  visit_fields(settings, [&](const char* key, auto& value) { object.at(key).get_to(value); });
  return settings;
}

nlohmann::ordered_json RoutingSettings::to_json() const {
  nlohmann::ordered_json object;
  visit_fields(*this, [&](const char* key, const auto& value) { object[key] = value; });
  return object;
}

int RoutingSettings::affordable(std::int64_t most) const {
  constexpr std::int64_t max_choices = 1 << 23;
  const std::int64_t choices = std::int64_t{ranks} * tokens * top_k;
  return static_cast<int>(std::clamp<std::int64_t>(max_choices / choices, 1, most));
}

Routing::Routing(RoutingSettings settings)
    : settings_{std::move(settings)}, starts_{0}, holders_(settings_.experts) {
  const std::vector<double> shares = popularity(settings_);
  // Whole numbers, so that no draw depends on a host's last digit.
  for (const double share : shares)
    starts_.push_back(starts_.back() + 1 + std::llround(share * 0x1p28));
  place_experts(shares);
}

void Routing::place_experts(const std::vector<double>& popularity) {
  const int ranks = settings_.ranks;
  const int experts = settings_.experts;
  for (int rank = 0, first = 0; rank < ranks; ++rank) {
    const int end = settings_.experts_per_rank.empty() ? (rank + 1) * experts / ranks
                                                       : first + settings_.experts_per_rank[rank];
    for (int expert = first; expert < end; ++expert) holders_[expert].push_back(rank);
    // With more ranks than experts, neighbours hold the same one.
    if (end == first && settings_.experts_per_rank.empty()) holders_[first].push_back(rank);
    first = end;
  }
  for (int copy = 0; copy < settings_.redundant_experts; ++copy) {
    std::vector<double> loads(ranks);
    std::vector<double> per_holder(experts);
    for (int expert = 0; expert < experts; ++expert) {
      const double load = popularity[expert] / static_cast<double>(holders_[expert].size());
      for (const int rank : holders_[expert]) loads[rank] += load;
      per_holder[expert] = std::ssize(holders_[expert]) < ranks ? load : -1;
    }
    std::vector<int>& busiest = holders_[std::ranges::max_element(per_holder) - per_holder.begin()];
    if (std::ssize(busiest) == ranks) return;
    for (const int rank : busiest) loads[rank] = INFINITY;
    busiest.push_back(static_cast<int>(std::ranges::min_element(loads) - loads.begin()));
  }
}

int Routing::capacity() const {
  if (settings_.capacity_factor == 0) return settings_.tokens;
  const double even = static_cast<double>(settings_.tokens) * settings_.top_k / settings_.experts;
  return static_cast<int>(
      std::clamp<double>(std::ceil(settings_.capacity_factor * even - 1e-9), 1, settings_.tokens));
}

Choices Routing::choices(int routing, int source) const {
  Random random{settings_.seed, routing, source};
  Choices choices = settings_.policy == "expert-choice" ? by_experts(random) : by_tokens(random);
  choices.ranks.reserve(choices.experts.size());
  for (const std::int32_t expert : choices.experts) {
    choices.ranks.push_back(
        expert == no_choice ? no_choice : holders_[expert][random.below(holders_[expert].size())]);
  }
  return choices;
}

Choices Routing::by_tokens(Random& random) const {
  Choices choices{static_cast<std::uint32_t>(settings_.top_k)};
  choices.experts.reserve(std::size_t{choices.width} * settings_.tokens);
  const int group_size = settings_.experts / settings_.groups;
  std::vector<int> room(settings_.experts, capacity());
  std::vector<bool> is_open(settings_.groups);
  Urn urn{starts_};
  for (int token = 0; token < settings_.tokens; ++token) {
    urn.refill();
    if (settings_.top_groups < settings_.groups) {
      is_open.assign(settings_.groups, false);
      for (int i = 0; i < settings_.top_groups; ++i) {
        const int group = urn.draw(random) / group_size;
        is_open[group] = true;
        urn.remove(group * group_size, group_size);
      }
      urn.refill();
      for (int group = 0; group < settings_.groups; ++group) {
        if (!is_open[group]) urn.remove(group * group_size, group_size);
      }
    }
    for (int i = 0; i < settings_.top_k; ++i) {
      const int expert = urn.draw(random);
      urn.remove(expert, 1);
      choices.experts.push_back(room[expert]-- > 0 ? expert : no_choice);
    }
  }
  return choices;
}

Choices Routing::by_experts(Random& random) const {
  std::vector<std::vector<std::int32_t>> chosen_by(settings_.tokens);
  std::vector<int> tokens(settings_.tokens);
  std::iota(tokens.begin(), tokens.end(), 0);
  Choices choices{1};
  for (int expert = 0; expert < settings_.experts; ++expert) {
    for (int i = 0, count = capacity(); i < count; ++i) {
      std::swap(tokens[i], tokens[i + random.below(settings_.tokens - i)]);
      chosen_by[tokens[i]].push_back(expert);
      choices.width = std::max<std::uint32_t>(choices.width, chosen_by[tokens[i]].size());
    }
  }
  for (std::vector<std::int32_t>& experts : chosen_by) {
    experts.resize(choices.width, no_choice);
    choices.experts.insert(choices.experts.end(), experts.begin(), experts.end());
  }
  return choices;
}

}  // namespace fabscope::moe
